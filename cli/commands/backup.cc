// `probe backup` copies a running server's store into a folder. docs/storage.md describes it.

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/terminal/progress.h"
#include "common/backup/backup_folder.h"
#include "common/backup/store_report.h"
#include "common/base/quantities.h"
#include "probe/v1/admin.pb.h"

namespace probe {
namespace {

absl::StatusOr<Exit> RunBackup(const Connection& server, const std::string& folder) {
  ABSL_ASSIGN_OR_RETURN(const auto copy, StoreCopy::Create(folder));
  Progress progress("the server is checking its store");
  uint64_t copied = 0;
  v1::CheckStoreResponse check;
  const auto take = [&](const v1::BackUpResponse& piece) {
    if (piece.has_check()) check = piece.check();
    copied += piece.data().size();
    progress.Show("copied " + BytesText(copied));
    return piece.has_file() ? copy->Begin(piece.file()) : copy->Write(piece.offset(), piece.data());
  };
  ABSL_RETURN_IF_ERROR(server.Consume<v1::BackUpResponse>(v1::BackUpRequest(), take));
  ABSL_ASSIGN_OR_RETURN(const uint64_t bytes, copy->Finish(StoreCopy::As::kBackup));
  Print("Wrote a backup of ", BytesText(bytes), " to ", folder);
  if (check.damage().empty()) return Exit::kNothingFound;
  Print("The store is damaged, and so is this backup of it. Keep your earlier backups.");
  PrintStoreReport(check, /*json=*/false);
  return Exit::kSomethingFound;
}

}  // namespace

void AddBackupCommand(CommandLine& line) {
  const CommandHelp help = {.name = "backup",
                            .summary = "Copy the server's store into a folder here, while it runs",
                            .examples = {{"Into a new folder", "backup /backups/monday"}}};
  auto& folder = line.Keep<std::string>();
  line.AddAdmin(help, [&](const Connection& server) { return RunBackup(server, folder); })
      .add_option("DIR", folder, "A new or empty folder")
      ->required();
}

}  // namespace probe
