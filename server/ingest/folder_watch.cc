#include "server/ingest/folder_watch.h"

#include <unistd.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/files.h"
#include "server/log.h"

namespace probe {
namespace {

constexpr absl::Duration kInterval = absl::Milliseconds(200);
// An attempt counts as connected until its goodbye, or for this long after its latest part.
constexpr absl::Duration kLongestIdle = absl::Minutes(1);
// So that a rank which starts during another's backlog is soon noticed.
constexpr size_t kMostPartsOfOneListing = 16;

// Whether the server would refuse the same message again.
bool IsRefusal(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsPermissionDenied(status) ||
         absl::IsAlreadyExists(status);
}

}  // namespace

absl::StatusOr<std::unique_ptr<FolderWatch>> FolderWatch::Start(Options options,
                                                                Destination destination) {
  ABSL_RETURN_IF_ERROR(MakeFolder(options.folder));
  if (access(options.folder.c_str(), R_OK | W_OK | X_OK) != 0) {
    return absl::ErrnoToStatus(errno, "cannot take files from " + options.folder.string());
  }
  return std::unique_ptr<FolderWatch>(new FolderWatch(std::move(options), std::move(destination)));
}

FolderWatch::FolderWatch(Options options, Destination destination)
    : options_(std::move(options)),
      destination_(std::move(destination)),
      thread_([this] { Run(); }) {}

FolderWatch::~FolderWatch() {
  stopping_.Notify();
  thread_.join();
}

void FolderWatch::Run() {
  while (!stopping_.WaitForNotificationWithTimeout(Look() ? absl::ZeroDuration() : kInterval)) {
    std::erase_if(streams_,
                  [](const auto& item) { return absl::Now() - item.second.used > kLongestIdle; });
  }
}

bool FolderWatch::Look() {
  absl::StatusOr<std::vector<StreamFiles>> listing = ListStreams(options_.folder);
  if (!listing.ok()) {
    LogOnce(options_.folder, std::string(listing.status().message()));
    return false;
  }
  for (StreamFiles& files : *listing) {
    std::erase_if(files.parts, [this](const StreamPart& part) {
      const auto trouble = troubles_.find(part.path);
      if (trouble == troubles_.end()) return !part.ready;
      trouble->second.listed = true;
      return trouble->second.passed_over;
    });
  }
  std::erase_if(troubles_, [](auto& item) { return !std::exchange(item.second.listed, false); });

  bool any = false;
  for (size_t turn = 0; turn < kMostPartsOfOneListing; ++turn) {
    for (StreamFiles& files : *listing) {
      if (turn >= files.parts.size() || stopping_.HasBeenNotified()) continue;
      if (Deal(files.parts[turn])) {
        any = true;
      } else {
        files.parts.clear();
      }
    }
  }
  return any;
}

bool FolderWatch::Deal(const StreamPart& part) {
  absl::Status file;
  const absl::Status status = Take(part, file);
  if (absl::IsNotFound(file)) return false;  // `probe upload` or another server has it.
  absl::Status removal;
  if (status.ok() && file.ok()) {
    if (unlink(part.path.c_str()) != 0 && errno != ENOENT) {
      removal = absl::ErrnoToStatus(errno, "cannot remove " + part.path.string());
    }
  } else if (IsRefusal(status) || (status.ok() && IsDamage(file))) {
    // Something may still be copying it here.
    if (status.ok() && !Overdue(part.path)) return false;
    const absl::StatusOr<std::filesystem::path> aside = SetAside(part.path);
    removal = aside.status();
    LogEvent(Level::kWarning, "folder_problem",
             absl::StrCat(status.ok() ? "" : part.path.string() + ": ",
                          (status.ok() ? file : status).message(),
                          "; what was whole is stored, and the file is kept as ",
                          aside.value_or(part.path).string()));
  } else {
    LogOnce(part.path,
            absl::StrCat(part.path.string(), " waits: ", (status.ok() ? file : status).message()));
    return false;
  }
  if (!removal.ok()) {
    LogOnce(part.path, std::string(removal.message()));
    troubles_[part.path].passed_over = true;
  }
  return true;
}

absl::Status FolderWatch::Take(const StreamPart& part, absl::Status& file) {
  absl::StatusOr<StreamReader> reader = StreamReader::Open(part.path);
  v1::UploadRequest first;
  file = reader.ok() ? reader->Next(first).status() : reader.status();
  if (!file.ok()) return absl::OkStatus();
  if (!first.has_hello()) return absl::InvalidArgumentError("a stream must begin with a hello");
  const v1::Hello& hello = first.hello();
  const std::string name = absl::StrCat(hello.rank(), " ", hello.token(), hello.run());
  if (options_.is_own && !streams_.contains(name)) {
    ABSL_ASSIGN_OR_RETURN(const bool own, options_.is_own(hello));
    if (!own) file = absl::NotFoundError("it is another server's");
    if (!own) return absl::OkStatus();
  }
  Stream& stream = streams_[name];
  stream.used = absl::Now();
  bool waits = false;
  const absl::Status status = [&]() -> absl::Status {
    if (stream.upload == nullptr) {
      ABSL_ASSIGN_OR_RETURN(stream.upload, Upload::Open(destination_, hello, Verdicts::kRefused));
      ABSL_ASSIGN_OR_RETURN(const v1::UploadResponse welcome, stream.upload->Acknowledge());
      stream.position = welcome.durable_position();
    }
    // A listing may show a part before an earlier one.
    waits = part.position > stream.position + 1 && !Overdue(part.path);
    return waits ? absl::OkStatus() : Feed(*reader, stream, file);
  }();
  if (!status.ok() || stream.finished) streams_.erase(name);
  return waits ? absl::UnavailableError("an earlier part has not come") : status;
}

absl::Status FolderWatch::Feed(StreamReader& reader, Stream& stream, absl::Status& file) {
  while (true) {
    Received received;
    const absl::StatusOr<bool> more = reader.Next(*received.request);
    file = more.status();
    if (!more.value_or(false)) break;
    stream.finished |=
        std::ranges::any_of(received.request->batch().entries(), &v1::Entry::goodbye);
    ABSL_RETURN_IF_ERROR(stream.upload->Take(std::move(received)));
  }
  ABSL_ASSIGN_OR_RETURN(const v1::UploadResponse response, stream.upload->Acknowledge());
  stream.position = response.durable_position();
  return absl::OkStatus();
}

bool FolderWatch::Overdue(const std::filesystem::path& path) {
  std::error_code ignored;
  const uintmax_t size = std::filesystem::file_size(path, ignored);
  Trouble& trouble = troubles_[path];
  if (std::exchange(trouble.size, size) != size) trouble.since = absl::Now();
  return absl::Now() - trouble.since >= options_.patience;
}

void FolderWatch::LogOnce(const std::filesystem::path& path, const std::string& line) {
  if (std::exchange(troubles_[path].logged, line) != line)
    LogEvent(Level::kWarning, "folder_problem", line);
}

}  // namespace probe
