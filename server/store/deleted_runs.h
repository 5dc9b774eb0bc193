// The runs whose deletion has begun. It begins when `chunks/ID` is renamed to `chunks/ID.deleted`,
// which needs no room on the disk, and has ended when that file is gone.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace probe {

// Thread-safe.
class DeletedRuns {
 public:
  // Finds the deletions that a crash left unfinished in the store's folder.
  explicit DeletedRuns(std::string store);

  bool Has(uint32_t run) const;
  // Runs `write`, during which no deletion begins; or else Aborted. It must not call this object.
  absl::Status UnlessDeleted(uint32_t run, absl::FunctionRef<absl::Status()> write) const;

  absl::Status Begin(uint32_t run);
  // Makes Begin durable, and frees the room of the run's tensors.
  absl::Status FreeChunks(uint32_t run) const;
  // Has stays true, since ids are never used twice.
  absl::Status End(uint32_t run);
  std::vector<uint32_t> Unfinished() const;

 private:
  std::string Marker(uint32_t run) const;

  const std::string store_;
  mutable absl::Mutex mu_;
  std::set<uint32_t> runs_ ABSL_GUARDED_BY(mu_);
  std::set<uint32_t> unfinished_ ABSL_GUARDED_BY(mu_);
};

absl::Status RunWasDeleted();

}  // namespace probe
