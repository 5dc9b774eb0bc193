// `probe restore` makes a store from a backup. docs/storage.md describes it.

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/terminal/progress.h"
#include "common/backup/backup_folder.h"
#include "common/base/quantities.h"

namespace probe {
namespace {

absl::StatusOr<Exit> RunRestore(const std::string& backup, const std::string& folder) {
  const Progress progress("copying the backup");
  ABSL_ASSIGN_OR_RETURN(const uint64_t bytes, RestoreBackup(backup, folder));
  Print("Restored ", BytesText(bytes), "; serve it with: probe-server --data ", ShellWord(folder));
  return Exit::kNothingFound;
}

}  // namespace

void AddRestoreCommand(CommandLine& line) {
  const CommandHelp help = {.name = "restore",
                            .summary = "Make a store from a backup",
                            .examples = {{"Then serve it with probe-server --data store",
                                          "restore /backups/monday store"}}};
  auto& backup = line.Keep<std::string>();
  auto& folder = line.Keep<std::string>();
  CLI::App& command = line.AddLocal(help, [&] { return RunRestore(backup, folder); });
  command.add_option("BACKUP", backup, "The backup's folder")->required();
  command.add_option("DIR", folder, "A new or empty folder, for probe-server --data")->required();
}

}  // namespace probe
