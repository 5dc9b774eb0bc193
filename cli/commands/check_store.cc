// `probe check-store` reads a whole store, and reports any damage. docs/storage.md describes it.

#include <unistd.h>

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/terminal/progress.h"
#include "common/backup/store_report.h"
#include "common/base/child_process.h"
#include "probe/v1/admin.pb.h"

namespace probe {
namespace {

absl::StatusOr<Exit> RunCheckStore(const Connection& server, bool json) {
  v1::CheckStoreResponse report;
  {
    const Progress progress("the server is reading its store");
    ABSL_ASSIGN_OR_RETURN(report, server.Ask<v1::CheckStoreResponse>(v1::CheckStoreRequest(), {}));
  }
  PrintStoreReport(report, json);
  return report.damage().empty() ? Exit::kNothingFound : Exit::kSomethingFound;
}

// Becomes probe-server, which can read the folder, and so returns only an error.
absl::StatusOr<Exit> RunCheckStoppedStore(const std::string& folder, bool json) {
  std::vector<std::string> command = {ProgramFolder() / "probe-server", "--check-store",
                                      "--data=" + folder};
  if (json) command.emplace_back("--json");
  execv(command[0].c_str(), ArgumentVector(command).data());
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot run " + command[0]);
}

}  // namespace

void AddCheckStoreCommand(CommandLine& line) {
  const CommandHelp help = {.name = "check-store",
                            .summary = "Read a whole store, and report any damage",
                            .examples = {{"The running server's", "check-store"},
                                         {"A backup", "check-store /backups/monday"}}};
  auto& folder = line.Keep<std::string>();
  auto& json = line.Keep<bool>();
  CLI::App& command = line.AddWithEndpoint(help, [&](Endpoint endpoint) -> absl::StatusOr<Exit> {
    // A folder needs no server, and so no certificates either.
    if (!folder.empty()) return RunCheckStoppedStore(folder, json);
    endpoint.admin = true;
    ABSL_ASSIGN_OR_RETURN(const Connection server, Connection::Open(std::move(endpoint)));
    return RunCheckStore(server, json);
  });
  command.add_flag("--json", json, "One object for each kind of damage");
  command.add_option("DIR", folder, "A stopped server's store, or a backup; else the server's own");
}

}  // namespace probe
