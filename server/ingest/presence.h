// Which attempts are uploading now.
#pragma once

#include <atomic>
#include <set>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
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
  }

  bool Has(const AttemptKey& key) const {
    absl::MutexLock lock(mu_);
    return streams_.contains(key);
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
};

}  // namespace probe
