// What the supervisor of one worker's process and the holder of its leases tell each other.
#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "server/replay/memory.h"

namespace probe {

// Each worker's stream names its watch in this header, by the number that its --serial gives.
inline constexpr char kWorkerSerialHeader[] = "probe-worker";

struct WorkerEnding {
  // Whether the call in hand is the likely cause, as against a signal from outside.
  bool by_call = false;
  // Follows "the worker": "crashed with signal 6 (Aborted)".
  std::string how = "broke its stream";
};

// Thread-safe.
class WorkerWatch {
 public:
  explicit WorkerWatch(pid_t pid) : pid_(pid) {}

  // The worker has loaded all that it needs. Memory is counted from here.
  void Ready() {
    ready_bytes_ = FilledBytes(pid_);
    ready_ = true;
  }
  bool ready() const { return ready_; }
  int64_t GrownBytes() const { return FilledBytes(pid_) - ready_bytes_; }

  // The time that one call may take runs from the latest Begin until Rest.
  void Begin() { began_ = Clock::now(); }
  void Rest() { began_ = kResting; }
  bool busy() const { return began_.load() != kResting; }
  bool BusyFor(absl::Duration limit) const {
    return absl::FromChrono(Clock::now() - began_.load()) > limit;
  }

  // Once, when the process has gone.
  void End(WorkerEnding ending) {
    ending_ = std::move(ending);
    ended_.Notify();
  }
  WorkerEnding AwaitEnding(absl::Duration timeout) const {
    return ended_.WaitForNotificationWithTimeout(timeout) ? ending_ : WorkerEnding();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kResting = Clock::time_point::max();

  const pid_t pid_;
  std::atomic<bool> ready_ = false;
  std::atomic<int64_t> ready_bytes_ = 0;
  std::atomic<Clock::time_point> began_ = kResting;
  WorkerEnding ending_;
  absl::Notification ended_;
};

}  // namespace probe
