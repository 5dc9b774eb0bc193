// The commands of `probe`. Each is one file of this folder, which holds its help, its examples, its
// flags and its work. A command prints its answer, and returns its exit status or an error.
#pragma once

#include <initializer_list>

#include "cli/commands/command_line.h"

namespace probe {

void AddRunsCommand(CommandLine& line);
void AddResultsCommand(CommandLine& line);
void AddShowCommand(CommandLine& line);
void AddReproCommand(CommandLine& line);
void AddReportCommand(CommandLine& line);
void AddRecheckCommand(CommandLine& line);
void AddCaptureCommand(CommandLine& line);
void AddUiCommand(CommandLine& line);
void AddCompareCommand(CommandLine& line);
void AddCompareGradsCommand(CommandLine& line);
void AddMergeResultCommand(CommandLine& line);
void AddGraphCommand(CommandLine& line);
void AddFirstNanCommand(CommandLine& line);
void AddRanksCommand(CommandLine& line);
void AddFindCommand(CommandLine& line);
void AddTensorCommand(CommandLine& line);
void AddDiffCommand(CommandLine& line);
void AddParseCommand(CommandLine& line);
void AddMetricsCommand(CommandLine& line);
void AddAlertsCommand(CommandLine& line);
void AddExecCommand(CommandLine& line);
void AddSuspectsCommand(CommandLine& line);
void AddCheckCommand(CommandLine& line);
void AddSelftestCommand(CommandLine& line);
void AddExportCommand(CommandLine& line);
void AddImportCommand(CommandLine& line);
void AddUploadCommand(CommandLine& line);
void AddDeleteCommand(CommandLine& line);
void AddBackupCommand(CommandLine& line);
void AddRestoreCommand(CommandLine& line);
void AddCheckStoreCommand(CommandLine& line);
void AddCertsCommand(CommandLine& line);
void AddStatusCommand(CommandLine& line);
void AddHealthCommand(CommandLine& line);
void AddDoctorCommand(CommandLine& line);
void AddCompletionCommand(CommandLine& line);

// `probe --help` lists them under these headings, in this order.
inline void AddCommands(CommandLine& line) {
  const auto group = [&](const char* heading, std::initializer_list<void (*)(CommandLine&)> adds) {
    line.BeginGroup(heading);
    for (const auto add : adds) add(line);
  };
  group("EVERYDAY COMMANDS", {AddCheckCommand, AddSelftestCommand, AddResultsCommand,
                              AddShowCommand, AddReproCommand, AddReportCommand, AddUiCommand});
  group("FINDING A CAUSE",
        {AddFirstNanCommand, AddCompareCommand, AddRanksCommand, AddSuspectsCommand,
         AddGraphCommand, AddFindCommand, AddTensorCommand, AddDiffCommand, AddParseCommand,
         AddCompareGradsCommand, AddMergeResultCommand});
  group("JOBS ON A SERVER", {AddRunsCommand, AddExecCommand, AddCaptureCommand, AddAlertsCommand,
                             AddMetricsCommand, AddRecheckCommand, AddUploadCommand,
                             AddExportCommand, AddImportCommand, AddDeleteCommand});
  group("RUNNING A SERVER", {AddCertsCommand, AddStatusCommand, AddHealthCommand, AddDoctorCommand,
                             AddBackupCommand, AddRestoreCommand, AddCheckStoreCommand});
  group("THE SHELL", {AddCompletionCommand});
}

}  // namespace probe
