// How the job's signals shorten the time that it waits for probe.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <ctime>

#include "absl/time/time.h"

namespace probe {

// Thread-safe. A signal handler may call NoteSignal and NoteInterrupt.
class Patience {
 public:
  // The one that all clients of this process share, as they share its signals.
  static Patience& OfProcess() {
    static constinit Patience patience;
    return patience;
  }

  // The job was asked to end, by SIGTERM or SIGINT. It may or may not do so.
  void NoteSignal() { hurried_until_ = Seconds() + kHurriedSeconds; }
  // The user pressed Ctrl-C. Until Resume, training does not wait for room in a queue.
  void NoteInterrupt() {
    NoteSignal();
    ++interrupts_;
    interrupted_ = true;
  }
  void Resume() { interrupted_ = false; }

  bool interrupted() const { return interrupted_; }
  // Rises with each Ctrl-C, so a wait can tell whether one has come since it began.
  uint64_t interrupts() const { return interrupts_; }

  // Whether a signal came a short while ago.
  bool hurried() const { return Seconds() < hurried_until_; }

  // How long to bear with a silent server or disk, if the config allows `configured`. It is short
  // for a while after a signal, because whoever sent the signal is waiting for the job to end.
  absl::Duration Limit(absl::Duration configured) const {
    return hurried() ? std::min(configured, kHurriedLimit) : configured;
  }

 private:
  static constexpr int64_t kHurriedSeconds = 60;
  static constexpr absl::Duration kHurriedLimit = absl::Seconds(5);

  // Unlike absl::Now, this takes no lock.
  static int64_t Seconds() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec;
  }

  std::atomic<int64_t> hurried_until_ = 0;
  std::atomic<uint64_t> interrupts_ = 0;
  std::atomic<bool> interrupted_ = false;
};

}  // namespace probe
