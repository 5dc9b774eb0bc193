// probe-worker: a replay worker with no Python.

#include "server/worker/worker.h"

int main(int argc, char** argv) { return probe::RunWorker({argv + 1, argv + argc}, {}); }
