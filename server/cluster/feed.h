// A Feed buffers one server's streamed answer, so that a merge can read several streams side by
// side, each at its own pace.
#pragma once

#include <optional>
#include <thread>

#include "server/cluster/fan_out.h"

namespace probe {

// It has a thread, which stays one message ahead. Not thread-safe.
template <typename Answer>
class Feed {
 public:
  // Borrows `fan_out`.
  template <typename Question>
  Feed(FanOut& fan_out, size_t server, Question question)
      : thread_([this, &fan_out, server, question = std::move(question)] {
          const absl::Status status =
              fan_out.Stream<Answer>(server, question, [this](Answer& next) { return Put(next); });
          absl::MutexLock lock(mu_);
          end_ = status;
        }) {}

  ~Feed() {
    absl::MutexLock lock(mu_);
    closed_ = true;
  }

  // False after the last.
  absl::StatusOr<bool> Next(Answer& answer) {
    const auto ready = [this]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return next_ || end_; };
    absl::MutexLock lock(mu_, absl::Condition(&ready));
    if (!next_) return end_->ok() ? absl::StatusOr<bool>(false) : *end_;
    answer = *std::exchange(next_, std::nullopt);
    return true;
  }

 private:
  bool Put(Answer& answer) {
    const auto free = [this]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return !next_ || closed_; };
    absl::MutexLock lock(mu_, absl::Condition(&free));
    next_ = std::move(answer);
    return !closed_;
  }

  absl::Mutex mu_;
  std::optional<Answer> next_ ABSL_GUARDED_BY(mu_);
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mu_);
  bool closed_ ABSL_GUARDED_BY(mu_) = false;
  std::jthread thread_;
};

}  // namespace probe
