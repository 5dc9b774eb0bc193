// Keeps the most recent calls, with their tensors, until there is a reason to send them.
#pragma once

#include <cstdint>
#include <deque>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/transport/send_queue.h"
#include "client/transport/snapshotter.h"

namespace probe {

// A ring within the queue's memory. Thread-safe.
class FlightRecorder {
 public:
  FlightRecorder(SendQueue& queue, int64_t max_bytes);

  // Takes tensors for the calls that are to be held.
  Snapshotter& snapshotter() { return snapshotter_; }
  // Drops the oldest entries to make room.
  void Hold(SendQueue::Entry entry);
  // Drops the oldest entry, for SendQueue::Options::reclaim. False if there is none.
  bool Reclaim();
  // Moves to the queue each call that still has all of its tensors, and returns how many. A recent
  // one that was too large for the ring is counted as a gap. `on_call` is told each one's step.
  uint64_t Send(void (*on_call)(uint64_t step) = nullptr);
  // See probe_release_tensors. The ring keeps them too.
  bool Release(const probe_call& call);

 private:
  SendQueue& queue_;
  const int64_t max_bytes_;
  Snapshotter snapshotter_;
  absl::Mutex mu_;
  std::deque<SendQueue::Entry> held_ ABSL_GUARDED_BY(mu_);
  int64_t bytes_ ABSL_GUARDED_BY(mu_) = 0;
};

}  // namespace probe
