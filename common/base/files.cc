#include "common/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/file_failure.h"

namespace probe {
namespace {

bool WriteAll(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

absl::Status MakeNewFolder(const std::filesystem::path& path) {
  constexpr int kMode = 0750;
  if (mkdir(path.c_str(), kMode) != 0) return FileFailure("create the folder", path);
  // The umask may have left the group out. An inherited set-group-id bit stays.
  if (struct stat made{}; stat(path.c_str(), &made) == 0 && (made.st_mode & 0777) != kMode) {
    chmod(path.c_str(), (made.st_mode & S_ISGID) | kMode);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return FileFailure("read", path);
  const absl::Cleanup closer = [file] { close(file); };
  // The size is only a hint: a pipe has none, and a file may grow.
  struct stat facts = {};
  std::string bytes((fstat(file, &facts) == 0 ? facts.st_size : 0) + 1, '\0');
  size_t size = 0;
  for (ssize_t count = 0; (count = read(file, &bytes[size], bytes.size() - size)) != 0;) {
    if (count < 0 && errno != EINTR) return FileFailure("read", path);
    size += std::max<ssize_t>(count, 0);
    if (size == bytes.size()) bytes.resize(2 * size + 4096);
  }
  bytes.resize(size);
  return bytes;
}

absl::Status WriteFile(const std::filesystem::path& path, std::string_view bytes, int mode) {
  std::string temporary = (path.parent_path() / ".probe-XXXXXX").string();
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0) return FileFailure("write", path);
  const absl::Cleanup closer = [&] {
    close(file);
    unlink(temporary.c_str());
  };
  if (!WriteAll(file, bytes) || fchmod(file, mode) != 0 ||
      rename(temporary.c_str(), path.c_str()) != 0) {
    return FileFailure("write", path);
  }
  return absl::OkStatus();
}

absl::Status AppendToFile(const std::filesystem::path& path, std::string_view bytes) {
  constexpr int kFlags = O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC;
  int file = open(path.c_str(), kFlags | O_CREAT | O_EXCL, kOwnerAndGroup);
  if (file >= 0) fchmod(file, kOwnerAndGroup);  // The umask may have left the group out.
  if (file < 0 && errno == EEXIST) file = open(path.c_str(), kFlags);
  if (file < 0) return FileFailure("write", path);
  const absl::Cleanup closer = [file] { close(file); };
  return WriteAll(file, bytes) ? absl::OkStatus() : FileFailure("write", path);
}

absl::Status MakeFolder(const std::filesystem::path& path) {
  std::error_code ignored;
  if (path.empty() || std::filesystem::is_directory(path, ignored)) return absl::OkStatus();
  if (!std::filesystem::exists(path.parent_path(), ignored)) {
    ABSL_RETURN_IF_ERROR(MakeFolder(path.parent_path()));
  }
  absl::Status made = MakeNewFolder(path);
  // Another process may have made it meanwhile.
  return std::filesystem::is_directory(path, ignored) ? absl::OkStatus() : made;
}

absl::Status SyncPath(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return FileFailure("sync", path);
  const absl::Cleanup closer = [file] { close(file); };
  // Some file systems cannot sync a folder.
  return fsync(file) == 0 || errno == EINVAL ? absl::OkStatus() : FileFailure("sync", path);
}

absl::Status MakeDurableFolder(const std::filesystem::path& path) {
  ABSL_RETURN_IF_ERROR(MakeFolder(path));
  // Any folder above it may be new too, if only because a process that made it was killed. One that
  // cannot be written to was not changed by this user.
  std::error_code ignored;
  for (auto at = std::filesystem::canonical(path, ignored); at.has_relative_path();) {
    at = at.parent_path();
    if (access(at.c_str(), R_OK | W_OK) == 0) ABSL_RETURN_IF_ERROR(SyncPath(at));
  }
  return absl::OkStatus();
}

absl::Status CheckWritable(const std::string& key, const std::filesystem::path& folder) {
  std::error_code ignored;
  std::filesystem::path existing = std::filesystem::absolute(folder, ignored);
  while (existing.has_relative_path() && !std::filesystem::exists(existing, ignored)) {
    existing = existing.parent_path();
  }
  const std::string what = "cannot write under \"" + key + "\", " + existing.string();
  if (!std::filesystem::is_directory(existing, ignored)) return absl::ErrnoToStatus(ENOTDIR, what);
  return absl::ErrnoToStatus(access(existing.c_str(), W_OK | X_OK) == 0 ? 0 : errno, what);
}

std::string SafeFileName(std::string_view name) {
  std::string safe(name.substr(0, 160));
  for (char& c : safe) c = absl::ascii_isalnum(c) || c == '.' || c == '-' ? c : '_';
  return safe.empty() || safe[0] == '.' || safe[0] == '-' ? "_" + safe : safe;
}

std::string TimeStamp() {
  return absl::FormatTime("%Y%m%d%H%M%S", absl::Now(), absl::LocalTimeZone());
}

}  // namespace probe
