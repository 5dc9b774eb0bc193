// A few threads that many streams share.
#pragma once

#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace probe {

// Starts tasks in the order in which they come. Thread-safe.
class Turns {
 public:
  explicit Turns(int threads) : threads_(threads) {
    for (std::jthread& thread : threads_) thread = std::jthread([this] { Run(); });
  }
  // Waits for all that were added.
  ~Turns() {
    absl::MutexLock lock(mu_);
    closing_ = true;
  }

  void Add(std::function<void()> task) {
    absl::MutexLock lock(mu_);
    tasks_.push_back(std::move(task));
  }

 private:
  bool Due() const ABSL_SHARED_LOCKS_REQUIRED(mu_) { return closing_ || !tasks_.empty(); }

  void Run() {
    while (true) {
      std::function<void()> task;
      {
        absl::MutexLock lock(mu_, absl::Condition(this, &Turns::Due));
        if (tasks_.empty()) return;
        task = std::move(tasks_.front());
        tasks_.pop_front();
      }
      task();
    }
  }

  absl::Mutex mu_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mu_);
  bool closing_ ABSL_GUARDED_BY(mu_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace probe
