// probe: asks a probe-server which operator is wrong.

#include "cli/commands/commands.h"

int main(int argc, char** argv) {
  probe::CommandLine line;
  // `probe --help` lists them in this order.
  probe::AddRunsCommand(line);
  probe::AddResultsCommand(line);
  probe::AddShowCommand(line);
  probe::AddReproCommand(line);
  probe::AddReportCommand(line);
  probe::AddRecheckCommand(line);
  probe::AddCaptureCommand(line);
  probe::AddUiCommand(line);
  probe::AddCompareCommand(line);
  probe::AddCompareGradsCommand(line);
  probe::AddMergeResultCommand(line);
  probe::AddGraphCommand(line);
  probe::AddFirstNanCommand(line);
  probe::AddRanksCommand(line);
  probe::AddFindCommand(line);
  probe::AddTensorCommand(line);
  probe::AddDiffCommand(line);
  probe::AddParseCommand(line);
  probe::AddMetricsCommand(line);
  probe::AddAlertsCommand(line);
  probe::AddExecCommand(line);
  probe::AddSuspectsCommand(line);
  probe::AddCheckCommand(line);
  probe::AddExportCommand(line);
  probe::AddImportCommand(line);
  probe::AddUploadCommand(line);
  probe::AddDeleteCommand(line);
  probe::AddBackupCommand(line);
  probe::AddRestoreCommand(line);
  probe::AddCheckStoreCommand(line);
  probe::AddCertsCommand(line);
  probe::AddStatusCommand(line);
  probe::AddHealthCommand(line);
  probe::AddDoctorCommand(line);
  probe::AddCompletionCommand(line);
  return line.Run(argc, argv);
}
