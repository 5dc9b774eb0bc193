// The tickets of a summary tell a reader when all that had arrived has been judged. A store numbers
// the calls that it queues, but those numbers mean nothing across shards, so a summary gives in
// their place the times at which it was asked for. The clocks need not agree, or even go forwards.
#pragma once

#include <cstdint>
#include <deque>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "probe/v1/query.pb.h"

namespace probe {

// The two ends of a store's queue of calls, which it numbers from 1 as they arrive.
struct QueueTickets {
  uint64_t oldest_pending = 0;  // One above `newest` if the queue is empty.
  uint64_t newest = 0;
};

// A shard's side. Thread-safe.
class TicketTimes {
 public:
  // Notes a request that came with `time`, and sets the tickets of its answer, which
  // proto/probe/v1/peers.proto describes.
  void Answer(uint64_t time, const QueueTickets& queue, v1::GetSummaryResponse& part);

 private:
  // Until the ticket `newest` is judged, a request with this time or a later one may be waiting.
  struct Note {
    uint64_t time;
    uint64_t newest;
  };
  absl::Mutex mu_;
  std::deque<Note> notes_ ABSL_GUARDED_BY(mu_);  // Both fields rise.
  uint64_t latest_ ABSL_GUARDED_BY(mu_) = 0;
};

// The engine's side. It keeps ahead of every time that it has heard of, since the requests
// of a slow clock would hold up whoever waits by a fast one. Thread-safe.
class TicketClock {
 public:
  // The time for the next request. Sets the tickets of `whole` as if nothing were pending.
  uint64_t Begin(absl::Time now, v1::GetSummaryResponse& whole);
  // Takes in one shard's answer to that request.
  void Add(const v1::GetSummaryResponse& part, v1::GetSummaryResponse& whole);

 private:
  absl::Mutex mu_;
  uint64_t latest_ ABSL_GUARDED_BY(mu_) = 0;
};

}  // namespace probe
