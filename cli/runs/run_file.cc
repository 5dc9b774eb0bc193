#include "cli/runs/run_file.h"

#include <unistd.h>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "cli/runs/uploader.h"
#include "cli/terminal/progress.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/record/record.h"
#include "common/record/stream_file.h"

namespace probe {
namespace {

struct Contents {
  void Add(const v1::UploadRequest& message) {
    if (message.has_hello()) run = message.hello().run(), ++attempts;
    for (const v1::Entry& entry : message.batch().entries()) {
      if (entry.has_call()) ++(GetsVerdict(entry.call()) ? calls : records);
      verdicts += entry.has_verdict();
    }
  }

  std::string Text() const {
    return absl::StrCat(Counted(calls, "call"),
                        records == 0 ? "" : " and " + Counted(records, "other record"), " of ",
                        Counted(attempts, "attempt"), ", with ", Counted(verdicts, "verdict"));
  }

  std::string run;
  uint64_t attempts = 0, calls = 0, records = 0, verdicts = 0;
};

absl::Status ForEachMessage(const std::string& file,
                            absl::FunctionRef<absl::Status(v1::UploadRequest&)> visit) {
  ABSL_ASSIGN_OR_RETURN(StreamReader reader, StreamReader::Open(file));
  for (v1::UploadRequest message;;) {
    ABSL_ASSIGN_OR_RETURN(const bool more, reader.Next(message));
    if (!more) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(visit(message));
  }
}

// Reads it to its end, so that a bad file leaves no half run behind. Returns its hellos.
absl::StatusOr<std::vector<v1::Hello>> CheckRunFile(const std::string& file) {
  const Progress progress("checking " + file);
  std::vector<v1::Hello> hellos;
  absl::Status foreign = absl::InvalidArgumentError(
      file + " is not an exported run; probe upload sends the folder of a spool");
  ABSL_RETURN_IF_ERROR(ForEachMessage(file, [&](const v1::UploadRequest& message) {
    if (message.has_hello()) hellos.push_back(message.hello());
    return !hellos.empty() && hellos.back().has_attempt() ? absl::OkStatus() : foreign;
  }));
  if (hellos.empty()) return foreign;
  return hellos;
}

absl::StatusOr<Contents> Import(const Connection& server, const RunFileOptions& options) {
  Contents contents;
  Progress progress;
  std::unique_ptr<Uploader> uploader;
  const auto finish = [&]() -> absl::Status {
    if (uploader == nullptr) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(uploader->Sync());
    uploader->Close();
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(
      ForEachMessage(options.file, [&](v1::UploadRequest& message) -> absl::Status {
        if (message.has_hello()) {
          ABSL_RETURN_IF_ERROR(finish());
          v1::Hello& hello = *message.mutable_hello();
          if (!options.run.empty()) hello.set_run(options.run);
          if (options.rejudge) hello.clear_policy();
          contents.Add(message);
          ABSL_ASSIGN_OR_RETURN(
              uploader,
              Uploader::Open(server, hello, Uploader::Earlier::kRepeated, !options.rejudge));
          return absl::OkStatus();
        }
        if (options.rejudge) {
          for (v1::Entry& entry : *message.mutable_batch()->mutable_entries())
            entry.clear_verdict();
        }
        contents.Add(message);
        progress.Show("sent " + contents.Text());
        return uploader->Forward(message);
      }));
  ABSL_RETURN_IF_ERROR(finish());
  return contents;
}

// The server refuses an attempt whose place is taken. This refuses a run that has any others.
absl::Status CheckNameIsFree(const Connection& server, const std::string& run,
                             const std::vector<v1::Hello>& hellos) {
  const absl::StatusOr<v1::GetSummaryResponse> summary = server.Summary(run, {});
  if (absl::IsNotFound(summary.status())) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(summary.status());
  for (const v1::Attempt& attempt : summary->attempts()) {
    if (std::ranges::none_of(hellos, [&](const v1::Hello& hello) {
          return hello.rank() == attempt.rank() && hello.attempt() == attempt.attempt() &&
                 hello.started_unix_seconds() == attempt.started_unix_seconds();
        })) {
      return absl::AlreadyExistsError(
          absl::StrCat("the run \"", run, "\" has other calls of rank ", attempt.rank()));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Exit> ExportRunFile(const Connection& server, const std::string& run,
                                   const std::string& file) {
  std::error_code ignored;
  const std::filesystem::path path = file, partial = absl::StrCat(file, ".", getpid(), ".partial");
  if (std::filesystem::exists(path, ignored) && !IsStreamFile(path)) {
    return absl::AlreadyExistsError(file +
                                    " exists, and is not an exported run; name another file");
  }
  ABSL_RETURN_IF_ERROR(MakeFolder(path.parent_path()));
  ABSL_ASSIGN_OR_RETURN(const auto writer, StreamWriter::Create(partial));
  const absl::Cleanup remove = [&] { unlink(partial.c_str()); };
  Contents contents;
  Progress progress;
  v1::ExportRunRequest request;
  request.set_run(run);
  ABSL_RETURN_IF_ERROR(
      server.Consume<v1::UploadRequest>(request, [&](const v1::UploadRequest& message) {
        contents.Add(message);
        progress.Show("wrote " + contents.Text());
        return writer->Append(message);
      }));
  ABSL_RETURN_IF_ERROR(writer->Publish(path));
  Print("Wrote the run ", run, " to ", file, ": ", contents.Text());
  return Exit::kNothingFound;
}

absl::StatusOr<Exit> ImportRunFile(const Endpoint& endpoint, const RunFileOptions& options) {
  if (!options.run.empty()) ABSL_RETURN_IF_ERROR(ValidateRunName(options.run));
  ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Hello> hellos, CheckRunFile(options.file));
  Endpoint as = endpoint;
  as.admin = !options.rejudge;
  ABSL_ASSIGN_OR_RETURN(const Connection server, Connection::Open(as));
  const absl::Status free =
      CheckNameIsFree(server, options.run.empty() ? hellos[0].run() : options.run, hellos);
  const absl::StatusOr<Contents> contents = free.ok() ? Import(server, options) : free;
  const auto advise = [&](std::string_view advice) {
    return absl::Status(contents.status().code(),
                        absl::StrCat(contents.status().message(), advice));
  };
  if (absl::IsAlreadyExists(contents.status())) return advise("; choose another name with --run");
  if (absl::IsPermissionDenied(contents.status()) && !options.rejudge) {
    return advise(
        "; with --rejudge the file's verdicts are left out, and any client may import it");
  }
  ABSL_RETURN_IF_ERROR(contents.status());
  Print("Imported the run ", contents->run, ": ", contents->Text());
  return Exit::kNothingFound;
}

}  // namespace probe
