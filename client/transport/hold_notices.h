// Decides when to tell the user that probe is holding up the job.
#pragma once

#include <algorithm>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace probe {

// A notice is due once the job has waited for a second since the last one. The first two notices
// are at least a minute apart, and that interval doubles up to an hour. Thread-safe.
class HoldNotices {
 public:
  // Counts a wait that ended at `now`. If a notice is due, returns how long the job has waited in
  // all.
  std::optional<absl::Duration> Add(absl::Duration waited, absl::Time now) {
    absl::MutexLock lock(mu_);
    total_ += waited;
    if (total_ - reported_ < absl::Seconds(1) || now < next_) return std::nullopt;
    reported_ = total_;
    next_ = now + interval_;
    interval_ = std::min(2 * interval_, absl::Hours(1));
    return total_;
  }

 private:
  absl::Mutex mu_;
  absl::Duration total_ ABSL_GUARDED_BY(mu_);
  absl::Duration reported_ ABSL_GUARDED_BY(mu_);
  absl::Duration interval_ ABSL_GUARDED_BY(mu_) = absl::Minutes(1);
  absl::Time next_ ABSL_GUARDED_BY(mu_) = absl::InfinitePast();
};

}  // namespace probe
