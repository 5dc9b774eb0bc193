#include "server/store/disk_guard.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/files.h"
#include "common/base/quantities.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMiB = 1 << 20;

// How far from a limit the store must be before refusals end. Without it, clients would be let in
// and thrown out again at every try.
uint64_t Margin(uint64_t limit) { return std::min(limit / 16, 16 * kMiB); }

}  // namespace

uint64_t BytesOnDisk(const fs::path& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return 0;
  uint64_t bytes = static_cast<uint64_t>(info.st_blocks) * 512;
  if (!S_ISDIR(info.st_mode)) return bytes;
  std::error_code error;
  for (fs::directory_iterator at(path, error), end; !error && at != end; at.increment(error)) {
    bytes += BytesOnDisk(at->path());
  }
  return bytes;
}

void DiskGuard::Refresh() {
  std::error_code error;
  const fs::space_info space = fs::space(database_.folder(), error);
  const bool known = !error && space.capacity > 0;  // Some file systems do not say.
  use_.used_bytes = 0;
  for (const char* part : {"/db", "/chunks", "/reserve"}) {
    use_.used_bytes += BytesOnDisk(database_.folder() + part);
  }
  use_.quota_bytes = limits_.quota_bytes;
  use_.free_bytes = known ? space.available : 0;
  use_.min_free_bytes = known ? limits_.min_free_bytes.value_or(
                                    std::clamp<uint64_t>(space.capacity / 10, 8 * kMiB, 512 * kMiB))
                              : 0;
  measured_ = absl::Now();
}

void DiskGuard::Decide() {
  const uint64_t quota = use_.quota_bytes, floor = use_.min_free_bytes;
  // What has been admitted is only an estimate, on which nobody is refused.
  const bool newly_over = (!at_quota_ && quota > 0 && use_.used_bytes >= quota) ||
                          (!disk_short_ && use_.free_bytes < floor);
  if (newly_over || absl::AbsDuration(absl::Now() - measured_) > absl::Seconds(1)) Refresh();
  at_quota_ =
      use_.quota_bytes > 0 && use_.used_bytes + (at_quota_ ? Margin(quota) : 0) >= use_.quota_bytes;
  disk_short_ = use_.free_bytes < use_.min_free_bytes + (disk_short_ ? Margin(floor) : 0);
  use_.refusal.clear();
  if (disk_short_ || database_.full()) {
    use_.refusal = absl::StrCat("the server's disk is full (", BytesText(use_.free_bytes),
                                " free, and it keeps ", BytesText(use_.min_free_bytes), ")");
  } else if (at_quota_) {
    use_.refusal = absl::StrCat("the server's store is full (", BytesText(use_.used_bytes),
                                " used, and its quota is ", BytesText(use_.quota_bytes), ")");
  }
  if (!use_.refusal.empty()) use_.refusal += "; `probe delete` makes room";
}

DiskUse DiskGuard::Use() {
  absl::MutexLock lock(mu_);
  Decide();
  return use_;
}

DiskUse DiskGuard::Measure() {
  absl::MutexLock lock(mu_);
  Refresh();
  Decide();
  return use_;
}

absl::Status DiskGuard::Admit(uint64_t bytes) {
  absl::MutexLock lock(mu_);
  Decide();
  if (!use_.refusal.empty()) return absl::ResourceExhaustedError(use_.refusal);
  use_.used_bytes += bytes;
  use_.free_bytes -= std::min(bytes, use_.free_bytes);
  return absl::OkStatus();
}

void DiskGuard::KeepReserve(uint64_t store_bytes) {
  const uint64_t database = BytesOnDisk(database_.folder() + "/db");
  const uint64_t most = std::clamp<uint64_t>(store_bytes / 16 / kMiB, 1, 128);
  const uint64_t wanted = std::min(database / kMiB + 1, most) * kMiB;
  const uint64_t held = BytesOnDisk(reserve()) / kMiB * kMiB;
  if (wanted == held) return;
  if (const DiskUse use = Measure();
      wanted > held &&
      (!use.refusal.empty() || use.free_bytes < use.min_free_bytes + wanted - held)) {
    return;
  }
  const int file = open(reserve().c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, kOwnerAndGroup);
  if (file < 0) return;
  // Where this fails the store does without.
  const auto size = static_cast<off_t>(wanted);
  std::ignore = wanted < held ? ftruncate(file, size) : fallocate(file, 0, 0, size);
  close(file);
}

void DiskGuard::SpendReserve() {
  const DiskUse use = Measure();
  if (database_.full() || use.free_bytes < use.min_free_bytes) unlink(reserve().c_str());
}

}  // namespace probe
