#include "cli/store_admin.h"

#include <unistd.h>

#include "absl/status/status_macros.h"
#include "cli/child_process.h"
#include "cli/progress.h"
#include "common/backup/backup_folder.h"
#include "common/backup/store_report.h"
#include "common/base/quantities.h"
#include "common/record/jobs.h"
#include "probe/v1/admin.grpc.pb.h"

namespace probe {
namespace {

absl::Status DeleteOne(const Connection& server, const std::string& run, bool force) {
  ABSL_RETURN_IF_ERROR(ValidateRunOrJobName(run));
  const Progress progress("deleting " + run);
  v1::DeleteRunRequest request;
  request.set_run(run);
  request.set_force(force);
  grpc::ClientContext context;
  v1::DeleteRunResponse response;
  ABSL_RETURN_IF_ERROR(server.endpoint().Explain(
      v1::AdminService::NewStub(server.channel())->DeleteRun(&context, request, &response)));
  Print("Deleted the run \"", run, "\", of ", BytesText(response.size_bytes()));
  return absl::OkStatus();
}

}  // namespace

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

absl::StatusOr<Exit> RunBackup(const Connection& server, const std::string& folder) {
  ABSL_ASSIGN_OR_RETURN(const auto copy, StoreCopy::Create(folder));
  grpc::ClientContext context;
  const auto stub = v1::AdminService::NewStub(server.channel());
  const auto stream = stub->BackUp(&context, {});
  absl::Status written;
  Progress progress("the server is checking its store");
  uint64_t copied = 0;
  v1::CheckStoreResponse check;
  for (v1::BackUpResponse piece; written.ok() && stream->Read(&piece);) {
    written =
        piece.has_file() ? copy->Begin(piece.file()) : copy->Write(piece.offset(), piece.data());
    if (piece.has_check()) check = piece.check();
    copied += piece.data().size();
    progress.Show("copied " + BytesText(copied));
  }
  if (!written.ok()) context.TryCancel();
  written.Update(server.endpoint().Explain(stream->Finish()));
  ABSL_RETURN_IF_ERROR(written);
  ABSL_ASSIGN_OR_RETURN(const uint64_t bytes, copy->Finish(StoreCopy::As::kBackup));
  Print("Wrote a backup of ", BytesText(bytes), " to ", folder);
  if (check.damage().empty()) return Exit::kNothingFound;
  Print("The store is damaged, and so is this backup of it. Keep your earlier backups.");
  PrintStoreReport(check, /*json=*/false);
  return Exit::kSomethingFound;
}

absl::StatusOr<Exit> RunRestore(const std::string& backup, const std::string& folder) {
  const Progress progress("copying the backup");
  ABSL_ASSIGN_OR_RETURN(const uint64_t bytes, RestoreBackup(backup, folder));
  Print("Restored ", BytesText(bytes), "; serve it with: probe-server --data ", ShellWord(folder));
  return Exit::kNothingFound;
}

absl::StatusOr<Exit> RunCheckStore(const Connection& server, bool json) {
  v1::CheckStoreResponse report;
  {
    const Progress progress("the server is reading its store");
    grpc::ClientContext context;
    ABSL_RETURN_IF_ERROR(server.endpoint().Explain(
        v1::AdminService::NewStub(server.channel())->CheckStore(&context, {}, &report)));
  }
  PrintStoreReport(report, json);
  return report.damage().empty() ? Exit::kNothingFound : Exit::kSomethingFound;
}

absl::StatusOr<Exit> RunCheckStoppedStore(const std::string& folder, bool json) {
  std::vector<std::string> command = {ProgramFolder() / "probe-server", "--check-store",
                                      "--data=" + folder};
  if (json) command.emplace_back("--json");
  execv(command[0].c_str(), ArgumentVector(command).data());
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot run " + command[0]);
}

}  // namespace probe
