// How large the store may grow, and what it lets go of. By default it keeps everything.
#pragma once

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/store/disk_guard.h"

namespace probe {

struct StoreLimits {
  DiskLimits disk;
  uint64_t keep_bytes = 0;  // 0: no limit.
  // Of calls that neither failed nor warned.
  absl::Duration keep_tensors = absl::InfiniteDuration();
  absl::Duration keep_runs = absl::InfiniteDuration();

  // The size to which the store is held.
  uint64_t bytes() const {
    if (keep_bytes > 0) return keep_bytes;
    return disk.quota_bytes > 0 ? disk.quota_bytes : UINT64_MAX;
  }

  absl::Status Validate() const {
    if (disk.quota_bytes == 0 || keep_bytes < disk.quota_bytes) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "--keep-size must be below --quota, or uploads would be refused before retention began");
  }
};

}  // namespace probe
