// How much room the store takes and has, and whether uploads may have more of it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/store/database.h"

namespace probe {

struct DiskLimits {
  uint64_t quota_bytes = 0;  // 0: none.
  // What uploads leave free, for verdicts, compaction and deletion. Unset: a tenth of the disk,
  // from 8 to 512 MiB.
  std::optional<uint64_t> min_free_bytes;
};

struct DiskUse {
  uint64_t used_bytes = 0;   // By the store's folder, as `du` counts.
  uint64_t quota_bytes = 0;  // 0: none.
  uint64_t free_bytes = 0;   // On its file system.
  uint64_t min_free_bytes = 0;
  std::string refusal;  // Why uploads are refused; empty if they are not.
};

// The blocks that a file, or a folder's files, take; 0 if there is none.
uint64_t BytesOnDisk(const std::filesystem::path& path);

// Thread-safe.
class DiskGuard {
 public:
  // `database` must outlive it.
  DiskGuard(const Database& database, DiskLimits limits) : database_(database), limits_(limits) {}

  // At most a second old.
  DiskUse Use();
  // As of now.
  DiskUse Measure();

  // Counts `bytes` as taken, unless a limit had been reached already: then ResourceExhausted, in
  // words for the client's user. Refusals last until there is room for a good deal more.
  absl::Status Admit(uint64_t bytes);

  // The file `reserve` holds room with which the database can delete, on a disk that another
  // program has filled. It is about as large as the database, from 1 to 128 MiB, but takes
  // at most a sixteenth of `store_bytes`, the size to which the store is held.
  void KeepReserve(uint64_t store_bytes);
  // Gives it up, if the disk is short.
  void SpendReserve();

 private:
  void Refresh() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Decide() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  std::string reserve() const { return database_.folder() + "/reserve"; }

  const Database& database_;
  const DiskLimits limits_;
  absl::Mutex mu_;
  DiskUse use_ ABSL_GUARDED_BY(mu_);  // With what has been admitted since it was measured.
  absl::Time measured_ ABSL_GUARDED_BY(mu_) = absl::InfinitePast();
  bool at_quota_ ABSL_GUARDED_BY(mu_) = false;
  bool disk_short_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace probe
