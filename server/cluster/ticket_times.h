// Tickets are each server's own, so a group's summary gives in their place the times at which it
// was asked for. Nothing here needs the clocks to agree, or to go forwards.
#pragma once

#include <cstdint>
#include <deque>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "probe/v1/query.pb.h"
#include "server/store/reader.h"

namespace probe {

// For the server that is asked. Thread-safe.
class TicketTimes {
 public:
  // Notes a question that came with `time`, and sets the tickets of its answer, which
  // proto/probe/v1/peers.proto describes.
  void Answer(uint64_t time, const StoreReader::Tickets& queue, v1::GetSummaryResponse& part);

 private:
  // Until the ticket `newest` is judged, a question with this time or a later one may be waiting.
  struct Note {
    uint64_t time;
    uint64_t newest;
  };
  absl::Mutex mu_;
  std::deque<Note> notes_ ABSL_GUARDED_BY(mu_);  // Both fields rise.
  uint64_t latest_ ABSL_GUARDED_BY(mu_) = 0;
};

// For the server that asks. It keeps ahead of every time that it has heard of, since the questions
// of a slow clock would hold up whoever waits by a fast one. Thread-safe.
class TicketClock {
 public:
  // The time for the next question. Sets the tickets of `whole` as if nothing were pending.
  uint64_t Begin(absl::Time now, v1::GetSummaryResponse& whole);
  // Takes in one server's answer to that question.
  void Add(const v1::GetSummaryResponse& part, v1::GetSummaryResponse& whole);

 private:
  absl::Mutex mu_;
  uint64_t latest_ ABSL_GUARDED_BY(mu_) = 0;
};

}  // namespace probe
