// probe: asks a probe-server which operator is wrong.

#include "cli/flags/command_line.h"

int main(int argc, char** argv) {
  probe::CommandLine line;
  probe::AddResultCommands(line);
  probe::AddPageCommands(line);
  probe::AddComparisonCommands(line);
  probe::AddGraphCommands(line);
  probe::AddDiagnosisCommands(line);
  probe::AddMonitorCommands(line);
  probe::AddDumpCommands(line);
  probe::AddDeliveryCommands(line);
  probe::AddStoreCommands(line);
  probe::AddOperationCommands(line);
  probe::AddCompletionCommand(line);
  return line.Run(argc, argv);
}
