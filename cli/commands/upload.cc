// `probe upload` sends the spool that a job has left. docs/delivery.md describes it.

#include <unistd.h>

#include "absl/status/status_macros.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/uploader.h"
#include "cli/terminal/conclusion.h"
#include "cli/terminal/progress.h"
#include "common/base/text.h"
#include "common/completeness/capture_gaps.h"
#include "common/config/client_config.h"
#include "common/record/record.h"
#include "common/record/stream_file.h"
#include "common/record/stream_folder.h"

namespace probe {
namespace {

struct UploadOptions {
  std::vector<std::string> folders;
  GapKinds accepted;
  bool keep = false;  // Leave the files, though they are stored.
};

// Sends the files of one attempt, in order.
class AttemptUpload {
 public:
  // What the job lost is added to `losses`.
  AttemptUpload(const Connection& server, bool keep, v1::Attempt& losses)
      : server_(server), keep_(keep), losses_(losses) {}

  // A damaged file is no error: what is whole of it is sent, and it is set aside.
  absl::Status Send(const std::filesystem::path& path) {
    absl::Status file;
    ABSL_RETURN_IF_ERROR(Forward(path, file));
    if (absl::IsNotFound(file)) return absl::OkStatus();  // A server that watches here has it.
    if (!file.ok() && !IsDamage(file)) return file;
    if (uploader_ != nullptr) ABSL_RETURN_IF_ERROR(uploader_->Sync());
    if (file.ok()) {
      if (keep_ || unlink(path.c_str()) == 0 || errno == ENOENT) return absl::OkStatus();
      Note("warning: ", absl::ErrnoToStatus(errno, "cannot remove " + path.string()).message());
      return absl::OkStatus();
    }
    damaged_ = true;
    Note(file.message(), "; what is whole is sent, and the file is kept as ",
         (keep_ ? path : SetAside(path).value_or(path)).string());
    return absl::OkStatus();
  }

  // Returns whether every file was whole.
  bool Finish() {
    if (uploader_ == nullptr) return !damaged_;
    const v1::UploadResponse& last = uploader_->last_acknowledgement();
    (*losses_.add_gaps() = last.undelivered()).set_reason(v1::Gap::REASON_UNDELIVERED);
    Print("Run ", hello_.run(), ", rank ", hello_.rank(), " (attempt ", last.attempt(), "): sent ",
          Counted(calls_, "call"));
    uploader_->Close();
    return !damaged_;
  }

 private:
  // `file` is left with any error that lies in the file.
  absl::Status Forward(const std::filesystem::path& path, absl::Status& file) {
    absl::StatusOr<StreamReader> reader = StreamReader::Open(path);
    v1::UploadRequest message;
    file = reader.ok() ? reader->Next(message).status() : reader.status();
    if (!file.ok()) return absl::OkStatus();
    if (!message.has_hello() ||
        (uploader_ != nullptr && message.hello().token() != hello_.token())) {
      file = absl::DataLossError(path.string() + " does not begin with its attempt's hello");
      return absl::OkStatus();
    }
    if (uploader_ == nullptr) {
      hello_ = message.hello();
      ABSL_ASSIGN_OR_RETURN(uploader_,
                            Uploader::Open(server_, hello_, Uploader::Earlier::kRepeated));
    }
    while (true) {
      const absl::StatusOr<bool> more = reader->Next(message);
      file = more.status();
      if (!more.value_or(false)) return absl::OkStatus();
      calls_ += std::ranges::count_if(message.batch().entries(), [](const v1::Entry& entry) {
        return entry.has_call() && GetsVerdict(entry.call());
      });
      for (const v1::Entry& entry : message.batch().entries()) {
        // Kernels that were never seen are not for an upload to deliver.
        const v1::Gap::Reason reason = entry.gap().reason();
        if (reason == v1::Gap::REASON_QUEUE_FULL || reason == v1::Gap::REASON_CAPTURE_ERROR) {
          *losses_.add_gaps() = entry.gap();
        }
      }
      ABSL_RETURN_IF_ERROR(uploader_->Forward(message));
    }
  }

  const Connection& server_;
  const bool keep_;
  v1::Attempt& losses_;
  v1::Hello hello_;
  std::unique_ptr<Uploader> uploader_;
  uint64_t calls_ = 0;
  bool damaged_ = false;
};

// Returns whether all of it was whole.
absl::StatusOr<bool> Upload(const Connection& server, StreamFiles files, bool keep,
                            v1::Attempt& losses) {
  if (const std::filesystem::path tally = files.tally; !tally.empty()) {
    if (IsLocked(tally)) {
      return absl::FailedPreconditionError(tally.stem().string() +
                                           " is left alone, since its job is still running");
    }
    // It may have written more between the listing and its end.
    ABSL_ASSIGN_OR_RETURN(const std::vector<StreamFiles> again, ListStreams(tally.parent_path()));
    const auto same = std::ranges::find(again, tally, &StreamFiles::tally);
    if (same == again.end()) return true;  // It has delivered everything itself.
    files = *same;
  }
  AttemptUpload upload(server, keep, losses);
  // The tally comes last, and not after an error, for it turns whatever is missing into a gap.
  Progress progress;
  for (size_t sent = 0; const StreamPart& part : files.parts) {
    progress.Show(absl::StrCat("sending file ", ++sent, " of ", files.parts.size()));
    ABSL_RETURN_IF_ERROR(upload.Send(part.path));
  }
  if (!files.tally.empty()) ABSL_RETURN_IF_ERROR(upload.Send(files.tally));
  return upload.Finish();
}

// A job's working folder or its dump_path may be given for the spool in it.
absl::StatusOr<std::vector<StreamFiles>> FindStreams(const std::filesystem::path& folder) {
  if (IsStreamFile(folder)) {
    return absl::InvalidArgumentError(
        folder.string() +
        " is a file; give a spool's folder, or use probe import for an exported run");
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<StreamFiles> streams, ListStreams(folder));
  if (!streams.empty()) return streams;
  return ListStreams(folder / kDefaultSpoolName).value_or(streams);
}

absl::StatusOr<Exit> RunUpload(const Connection& server, const UploadOptions& options) {
  std::vector<StreamFiles> streams;
  for (const std::string& folder : options.folders) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<StreamFiles> found, FindStreams(folder));
    if (found.empty()) Print("Nothing waits in ", folder);
    streams.insert(streams.end(), found.begin(), found.end());
  }
  Attempts losses;
  v1::Completeness completeness;
  bool all_sent = true;
  uint64_t damaged = 0;
  for (const StreamFiles& files : streams) {
    const absl::StatusOr<bool> sent = Upload(server, files, options.keep, *losses.Add());
    // The next would fare no better.
    if (absl::IsUnavailable(sent.status()) || absl::IsCancelled(sent.status()) ||
        absl::IsUnauthenticated(sent.status()) || absl::IsResourceExhausted(sent.status())) {
      return sent.status();
    }
    if (!sent.ok()) Note(sent.status().message());
    all_sent = all_sent && sent.ok();
    damaged += sent.value_or(true) ? 0 : 1;
  }
  if (damaged > 0) {
    AddGap(completeness, v1::Completeness::KIND_DAMAGED_DATA,
           "the spool has damaged files of " + Counted(damaged, "attempt"), "Run the job again.");
  }
  AddLosses(losses, completeness);
  AcceptGaps(options.accepted, completeness);
  const Exit exit = Conclude(/*found=*/false, completeness, /*aside=*/false);
  return all_sent ? exit : Exit::kCouldNotTell;
}

}  // namespace

void AddUploadCommand(CommandLine& line) {
  const CommandHelp help = {.name = "upload",
                            .summary = "Send the spool that a job has left",
                            .examples = {{"From the job's working folder", "upload probe-spool"}}};
  auto& options = line.Keep<UploadOptions>();
  CLI::App& command =
      line.Add(help, [&](const Connection& server) { return RunUpload(server, options); });
  command.add_option("FOLDER", options.folders, "The job's spool_path, or its nfs_path")
      ->required();
  AddAcceptedGaps(command, options.accepted);
  command.add_flag("--keep", options.keep, "Leave the files once they are stored");
}

}  // namespace probe
