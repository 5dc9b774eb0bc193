// Which attempts are uploading now.
#pragma once

#include <atomic>
#include <map>
#include <set>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "server/store/keys.h"

namespace probe {

// Thread-safe. An attempt may briefly have two streams, while a dead one times out.
class Presence {
 public:
  void Join(const AttemptKey& key) {
    absl::MutexLock lock(mu_);
    streams_.insert(key);
  }

  void Leave(const AttemptKey& key) {
    absl::MutexLock lock(mu_);
    streams_.erase(streams_.find(key));
    const absl::Time now = left_[key] = absl::Now();
    if (left_.size() % 1024 == 0) {
      std::erase_if(left_, [&](const auto& each) { return now - each.second > absl::Hours(1); });
    }
  }

  bool Has(const AttemptKey& key) const {
    absl::MutexLock lock(mu_);
    return streams_.contains(key);
  }

  // When a stream of the attempt last ended. It may be forgotten after an hour.
  absl::Time Left(const AttemptKey& key) const {
    absl::MutexLock lock(mu_);
    const auto found = left_.find(key);
    return found == left_.end() ? absl::InfinitePast() : found->second;
  }

  std::set<AttemptKey> All() const {
    absl::MutexLock lock(mu_);
    return {streams_.begin(), streams_.end()};
  }

  bool HasRun(uint32_t run) const {
    absl::MutexLock lock(mu_);
    const auto first = streams_.lower_bound({.run = run});
    return first != streams_.end() && first->run == run;
  }

  size_t streams() const {
    absl::MutexLock lock(mu_);
    return streams_.size();
  }

  // Asks each upload to end after its next acknowledgement.
  void Dismiss() { dismissed_ = true; }
  bool dismissed() const { return dismissed_; }

 private:
  std::atomic<bool> dismissed_ = false;
  mutable absl::Mutex mu_;
  std::multiset<AttemptKey> streams_ ABSL_GUARDED_BY(mu_);
  std::map<AttemptKey, absl::Time> left_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
