#include "comparator/analysis/graph/spill_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace probe::graph {
namespace {

constexpr size_t kMemoryBytes = 4 << 20;

absl::Status Failure(std::string_view verb) {
  return absl::ErrnoToStatus(
      errno,
      absl::StrCat("cannot ", verb, " the graph's temporary file (TMPDIR says where it is)"));
}

}  // namespace

SpillFile::~SpillFile() {
  if (file_ >= 0) close(file_);
}

absl::Status SpillFile::Spill() {
  if (file_ < 0) {
    std::error_code ignored;
    std::string path = std::filesystem::temp_directory_path(ignored) / "probe-graph-XXXXXX";
    file_ = mkostemp(path.data(), O_CLOEXEC);
    if (file_ < 0) return Failure("make");
    unlink(path.c_str());
  }
  for (size_t done = 0; done < latest_.size();) {
    const ssize_t written = pwrite(file_, latest_.data() + done, latest_.size() - done,
                                   static_cast<off_t>(spilled_ + done));
    if (written < 0 && errno != EINTR) return Failure("write");
    done += std::max<ssize_t>(written, 0);
  }
  spilled_ += latest_.size();
  latest_.clear();
  return absl::OkStatus();
}

absl::StatusOr<SpillFile::Spot> SpillFile::Put(const google::protobuf::MessageLite& message) {
  if (latest_.size() > kMemoryBytes) ABSL_RETURN_IF_ERROR(Spill());
  const size_t before = latest_.size();
  if (!message.AppendToString(&latest_)) return absl::OutOfRangeError("a record is over 2 GiB");
  return Spot{spilled_ + before, latest_.size() - before};
}

absl::Status SpillFile::Get(Spot spot, google::protobuf::MessageLite& message) const {
  std::string bytes(spot.size, '\0');
  if (spot.offset >= spilled_) {
    latest_.copy(bytes.data(), spot.size, spot.offset - spilled_);
  } else if (pread(file_, bytes.data(), spot.size, static_cast<off_t>(spot.offset)) !=
             std::ssize(bytes)) {
    return Failure("read");
  }
  return message.ParseFromString(bytes) ? absl::OkStatus()
                                        : absl::DataLossError("a record cannot be read back");
}

}  // namespace probe::graph
