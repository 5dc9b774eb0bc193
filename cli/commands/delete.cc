// `probe delete` deletes runs for good. docs/storage.md describes it.

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/terminal/progress.h"
#include "common/base/quantities.h"
#include "common/record/jobs.h"
#include "probe/v1/admin.pb.h"

namespace probe {
namespace {

absl::Status DeleteOne(const Connection& server, const std::string& run, bool force) {
  const Progress progress("deleting " + run);
  v1::DeleteRunRequest request;
  request.set_run(run);
  request.set_force(force);
  ABSL_ASSIGN_OR_RETURN(const auto response, server.Ask<v1::DeleteRunResponse>(request, {}));
  Print("Deleted the run \"", run, "\", of ", BytesText(response.size_bytes()));
  return absl::OkStatus();
}

// A run that cannot be deleted does not hold up the others.
absl::StatusOr<Exit> RunDelete(const Connection& server, const std::vector<std::string>& runs,
                               bool force) {
  Exit exit = Exit::kNothingFound;
  for (const std::string& run : runs) {
    absl::Status status = DeleteOne(server, run, force);
    if (status.ok()) continue;
    if (runs.size() == 1 || absl::IsUnavailable(status)) return status;
    Note(run, ": ", status.message());
    exit = Exit::kCouldNotTell;
  }
  return exit;
}

}  // namespace

void AddDeleteCommand(CommandLine& line) {
  const CommandHelp help = {.name = "delete",
                            .summary = "Delete runs for good, and free their room",
                            .examples = {{"Two runs", "delete first-try second-try"}}};
  auto& runs = line.Keep<std::vector<std::string>>();
  auto& force = line.Keep<bool>();
  CLI::App& command =
      line.AddAdmin(help, [&](const Connection& server) { return RunDelete(server, runs, force); });
  command.add_option("RUN", runs, "Runs, with all their jobs; or NAME@JOB for one job")->required();
  command.add_flag("--force", force, "Even while a run's ranks are uploading");
}

}  // namespace probe
