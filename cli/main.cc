// probe: asks a probe-server which operator is wrong.

#include "cli/commands/commands.h"

int main(int argc, char** argv) {
  probe::CommandLine line;
  probe::AddCommands(line);
  return line.Run(argc, argv);
}
