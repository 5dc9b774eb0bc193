#include "client/transport/fork_delay.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>

namespace probe {
namespace {

struct Delays {
  std::mutex mutex;  // The forking thread holds it from the end of its wait until it has forked.
  std::condition_variable ended;
  std::list<ForkDelay::Clock::time_point> deadlines;  // One for each living ForkDelay.
};

// Never destroyed, because a sender may still be connecting while the process exits.
Delays* delays = new Delays;

void AwaitDelays() {
  std::unique_lock lock(delays->mutex);
  if (!delays->deadlines.empty()) {
    delays->ended.wait_until(lock, std::ranges::max(delays->deadlines),
                             [] { return delays->deadlines.empty(); });
  }
  lock.release();
}

// A child has none of the threads that made the delays, and so starts afresh.
[[maybe_unused]] const int kRegistered =
    pthread_atfork(AwaitDelays, [] { delays->mutex.unlock(); }, [] { new (delays) Delays; });

}  // namespace

ForkDelay::ForkDelay(Clock::duration longest) {
  const std::lock_guard lock(delays->mutex);
  deadline_ = delays->deadlines.insert(delays->deadlines.end(), Clock::now() + longest);
}

ForkDelay::~ForkDelay() {
  const std::lock_guard lock(delays->mutex);
  delays->deadlines.erase(deadline_);
  delays->ended.notify_all();
}

}  // namespace probe
