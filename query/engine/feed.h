// A Feed buffers one shard's streamed answer, so that a merge can read several streams side by
// side, each at its own pace.
#pragma once

#include <optional>
#include <thread>

#include "query/engine/fan_out.h"

namespace probe {

// It has a thread, which stays one message ahead. Not thread-safe.
template <typename Response>
class Feed {
 public:
  // `fan_out` must outlive this object.
  template <typename Request>
  Feed(const FanOut& fan_out, size_t shard, Request request)
      : thread_([this, &fan_out, shard, request = std::move(request)] {
          const absl::Status status = fan_out.Stream<Response>(
              shard, request, [this](Response& next) { return Put(next); });
          absl::MutexLock lock(mu_);
          end_ = status;
        }) {}

  ~Feed() {
    absl::MutexLock lock(mu_);
    closed_ = true;
  }

  // False after the last.
  absl::StatusOr<bool> Next(Response& response) {
    const auto ready = [this]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return next_ || end_; };
    absl::MutexLock lock(mu_, absl::Condition(&ready));
    if (!next_) return end_->ok() ? absl::StatusOr<bool>(false) : *end_;
    response = *std::exchange(next_, std::nullopt);
    return true;
  }

 private:
  bool Put(Response& response) {
    const auto free = [this]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return !next_ || closed_; };
    absl::MutexLock lock(mu_, absl::Condition(&free));
    next_ = std::move(response);
    return !closed_;
  }

  absl::Mutex mu_;
  std::optional<Response> next_ ABSL_GUARDED_BY(mu_);
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mu_);
  bool closed_ ABSL_GUARDED_BY(mu_) = false;
  std::jthread thread_;
};

}  // namespace probe
