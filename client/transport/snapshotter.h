// Reads tensors on the training thread: their statistics, and a copy of the bytes that are new.
#pragma once

#include <functional>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "client/transport/probe_transport.h"
#include "client/transport/send_queue.h"
#include "common/base/digest.h"
#include "common/record/statistics.h"

namespace probe {

// A tensor is known by the digests of its chunks, never by its address or version. A chunk that was
// queued lately is not copied again. If another thread is writing the tensor, a copy may not match
// its digest. Thread-safe.
class Snapshotter {
 public:
  struct Options {
    // Takes each chunk that is copied, in place of the queue, for whose room there is then no wait.
    std::function<void(SendQueue::Entry)> push;
    // A chunk is copied again once between this many and twice as many bytes have followed it.
    // Unset: whoever takes the chunks keeps them.
    std::optional<int64_t> forget_after_bytes;
  };

  // The copies' memory is `queue`'s.
  explicit Snapshotter(SendQueue& queue, Options options = {})
      : queue_(queue), options_(std::move(options)) {}

  // See probe_snapshot and probe_unchanged.
  bool Take(const probe_view& view, Statistics& statistics, char* reference);
  static bool Unchanged(const probe_view& view, const char* reference);

  // For when the chunks turn out not to have been kept.
  void ForgetAll();

 private:
  struct Known {
    v1::DType dtype = v1::DTYPE_UNSPECIFIED;  // Unspecified: no statistics were taken.
    Statistics statistics;
  };

  bool TakeChunk(std::string_view bytes, v1::DType dtype, Statistics& statistics, Digest& digest);
  std::optional<Known> Find(const Digest& digest);
  void Remember(const Digest& digest, const Known& known, int64_t copied_bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  SendQueue& queue_;
  const Options options_;
  absl::Mutex mu_;
  int64_t recent_bytes_ ABSL_GUARDED_BY(mu_) = 0;
  // When `recent_` fills it replaces `older_`, which bounds both.
  absl::flat_hash_map<Digest, Known> recent_ ABSL_GUARDED_BY(mu_);
  absl::flat_hash_map<Digest, Known> older_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
