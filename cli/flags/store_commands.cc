#include "absl/status/status_macros.h"
#include "cli/flags/command_line.h"
#include "cli/store_admin.h"

namespace probe {

void AddStoreCommands(CommandLine& line) {
  struct Options {
    std::vector<std::string> runs;
    std::string backup;
    std::string folder;
    bool force = false;
    bool json = false;
  };
  auto& options = line.Keep<Options>();

  CLI::App& remove = line.AddAdmin(
      "delete", "Delete runs for good, and free their room",
      [&](const Connection& server) { return RunDelete(server, options.runs, options.force); });
  remove.add_option("RUN", options.runs, "Runs, with all their jobs; or NAME@JOB for one job")
      ->required();
  remove.add_flag("--force", options.force, "Even while a run's ranks are uploading");

  line.AddAdmin("backup", "Copy the server's store into a folder here, while it runs",
                [&](const Connection& server) { return RunBackup(server, options.backup); })
      .add_option("DIR", options.backup, "A new or empty folder")
      ->required();

  CLI::App& restore = line.AddLocal("restore", "Make a store from a backup",
                                    [&] { return RunRestore(options.backup, options.folder); });
  restore.add_option("BACKUP", options.backup, "The backup's folder")->required();
  restore.add_option("DIR", options.folder, "A new or empty folder, for probe-server --data")
      ->required();

  CLI::App& check = line.AddWithEndpoint(
      "check-store", "Read a whole store, and report any damage",
      [&](Endpoint endpoint) -> absl::StatusOr<Exit> {
        // A folder needs no server, and so no certificates either.
        if (!options.folder.empty()) return RunCheckStoppedStore(options.folder, options.json);
        endpoint.admin = true;
        ABSL_ASSIGN_OR_RETURN(const Connection server, Connection::Open(std::move(endpoint)));
        return RunCheckStore(server, options.json);
      });
  check.add_flag("--json", options.json, "One object for each kind of damage");
  check.add_option("DIR", options.folder,
                   "A stopped server's store, or a backup; else the server's own");
}

}  // namespace probe
