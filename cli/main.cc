// probe: asks a probe-server which operator is wrong.

#include "cli/commands/commands.h"

int main(int argc, char** argv) {
  probe::CommandLine line;
  for (const auto add : probe::kCommands) add(line);
  return line.Run(argc, argv);
}
