#include "common/record/stream_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <map>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/files.h"

namespace probe {
namespace {

constexpr std::string_view kReady = ".ready";
constexpr std::string_view kSpool = ".spool";
constexpr std::string_view kTally = ".tally";
constexpr size_t kLongestRunName = 64;

}  // namespace

StreamNames::StreamNames(const std::filesystem::path& folder, const v1::Hello& hello)
    : stem_(folder / absl::StrCat(SafeFileName(hello.run().substr(0, kLongestRunName)), ".rank",
                                  hello.rank(), ".", absl::BytesToHexString(hello.token()))) {}

std::filesystem::path StreamNames::Part(uint64_t position, bool ready) const {
  return absl::StrCat(stem_, ".", absl::Dec(position, absl::kZeroPad12), ready ? kReady : kSpool);
}

std::filesystem::path StreamNames::Tally() const { return absl::StrCat(stem_, kTally); }

absl::StatusOr<std::vector<StreamFiles>> ListStreams(const std::filesystem::path& folder) {
  std::map<std::string, StreamFiles> streams;
  std::error_code error, ignored;
  for (std::filesystem::directory_iterator at(folder, error), end; !error && at != end;
       at.increment(error)) {
    if (at->is_symlink(ignored) || !at->is_regular_file(ignored)) continue;
    const std::filesystem::path stem = at->path().stem();
    const std::string kind = at->path().extension(), number = stem.extension();
    uint64_t position = 0;
    if (kind == kTally) {
      streams[stem].tally = at->path();
    } else if ((kind == kReady || kind == kSpool) && !number.empty() &&
               absl::SimpleAtoi(number.substr(1), &position)) {
      streams[stem.stem()].parts.push_back({at->path(), position, kind == kReady});
    }
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot read the folder " + folder.string());
  std::vector<StreamFiles> found;
  for (auto& [stem, files] : streams) {
    std::ranges::sort(files.parts, {}, &StreamPart::position);
    found.push_back(std::move(files));
  }
  return found;
}

absl::StatusOr<std::filesystem::path> SetAside(const std::filesystem::path& path) {
  std::filesystem::path aside = path.string() + ".damaged";
  if (rename(path.c_str(), aside.c_str()) == 0) return aside;
  return absl::ErrnoToStatus(errno, "cannot rename " + path.string());
}

void LockTally(int descriptor) {
  struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  fcntl(descriptor, F_SETLK, &whole);
}

bool IsLocked(const std::filesystem::path& tally) {
  const int file = open(tally.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return false;
  struct flock whole{.l_type = F_RDLCK, .l_whence = SEEK_SET};
  const bool locked = fcntl(file, F_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
  close(file);
  return locked;
}

}  // namespace probe
