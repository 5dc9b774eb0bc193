// The memory behind the send queue.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace probe {

// Hands out slices of large blocks, and holds at most `max_bytes` of blocks. A block comes back
// when its last slice is gone and is then reused, since fresh pages cost far more than copying into
// them. Thread-safe. Slices may outlive the pool.
class BlockPool {
 public:
  // Points at the slice, and keeps its block.
  using Slice = std::shared_ptr<char>;

  explicit BlockPool(int64_t max_bytes);

  // 64-byte aligned. Null if no room comes free before `deadline`.
  Slice Allocate(int64_t size, absl::Time deadline);

  // What a slice of this size takes of `max_bytes`.
  static int64_t Footprint(int64_t size);

  int64_t max_bytes() const { return max_bytes_; }

 private:
  class Blocks;

  const int64_t max_bytes_;
  const int64_t block_bytes_;
  const std::shared_ptr<Blocks> blocks_;
  absl::Mutex mu_;
  std::shared_ptr<char> current_ ABSL_GUARDED_BY(mu_);
  int64_t used_ ABSL_GUARDED_BY(mu_) = 0;
};

}  // namespace probe
