// Makes fork() wait while one of probe's threads is setting up a connection.
//
// A forked child inherits each lock as it was, and none of the threads that would release it. A TLS
// handshake takes locks that the whole process shares, in OpenSSL and in the C library. A job
// usually starts its DataLoader workers just as probe connects, and a worker that was forked at the
// wrong moment would hang at its first hash or timestamp, and the job with it.
#pragma once

#include <chrono>
#include <list>

namespace probe {

// While an object lives, a fork() on any other thread waits, and no object can be made during a
// fork(). An object stops delaying forks once it is older than `longest`, so that a server that
// does not answer cannot stall training. Thread-safe.
class ForkDelay {
 public:
  using Clock = std::chrono::steady_clock;

  explicit ForkDelay(Clock::duration longest = std::chrono::seconds(2));
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();

 private:
  std::list<Clock::time_point>::iterator deadline_;
};

}  // namespace probe
