// Decides what the store lets go of, by age and by size. docs/storage.md states the rules.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/admin/store_limits.h"
#include "server/admin/thinning.h"
#include "server/store/store.h"
#include "server/store/writer.h"

namespace probe {

// By how much a store is over --keep-size, and the runs that may go for that.
struct Surplus {
  struct Run {
    std::string name;
    uint64_t bytes = 0;  // An estimate.
  };
  static constexpr std::string_view kWhy = "to keep within --keep-size";

  // Offers `runs` to `remove`, by index, until enough have gone. That returns whether the run is
  // gone. An error ends it, since what is only in the way for now must not cost another run.
  absl::Status Shed(DiskGuard& disk, absl::FunctionRef<absl::StatusOr<bool>(size_t)> remove) const;

  uint64_t bytes = 0;
  std::vector<Run> runs;  // The one written to longest ago comes first.
  absl::Time surveyed;
};

// In a group a run is deleted whole, and another server may still need it. So retention only names
// here those that it would delete, again at each sweep. Thread-safe.
class ExpiredRuns {
 public:
  static constexpr std::string_view kWhy = "which was older than --keep-runs";

  // For a run that is to go if no server has written to it since then.
  void Add(const std::string& run, absl::Time unwritten_since) {
    absl::MutexLock lock(mu_);
    runs_[run] = unwritten_since;
  }
  std::map<std::string, absl::Time> Take() {
    absl::MutexLock lock(mu_);
    return std::exchange(runs_, {});
  }

  // Returns the one that it replaces.
  Surplus ExchangeSurplus(Surplus surplus) {
    absl::MutexLock lock(mu_);
    return std::exchange(surplus_, std::move(surplus));
  }

 private:
  absl::Mutex mu_;
  std::map<std::string, absl::Time> runs_ ABSL_GUARDED_BY(mu_);
  Surplus surplus_ ABSL_GUARDED_BY(mu_);
};

// Not thread-safe.
class Retention {
 public:
  // A rank that has not said goodbye counts as live for this long after it was last heard, or the
  // server started.
  static constexpr absl::Duration kGrace = absl::Minutes(10);

  using Deleter = std::function<absl::Status(uint32_t run)>;
  // `expired` is null for a server that is alone. `stop` cuts a sweep short. Both must outlive
  // this.
  Retention(Store store, ExpiredRuns* expired, const StoreLimits& limits, Deleter delete_run,
            const std::atomic<bool>& stop)
      : store_(store),
        expired_(expired),
        limits_(limits),
        delete_run_(std::move(delete_run)),
        stop_(stop) {}

  // Trouble with one run does not hold up the others; the first is returned.
  absl::Status Sweep(absl::Time now);

 private:
  struct Run {
    stored::Run record;
    std::vector<stored::Attempt> attempts;
    absl::Time written;
    bool live = false;
    uint64_t pending = 0;  // Calls to judge, and steps whose ranks are to be compared.
    uint64_t uncompared_step = UINT64_MAX;
    uint64_t findings = 0;
    uint64_t waiting_bytes = 0;
  };
  // Whose latest steps are kept, for the calls that may follow and name their tensors.
  enum class Pass { kAge, kSparingUnfinished, kSparingLive };
  // How a run stood when a pass last found no more to take from it.
  struct Exhausted {
    std::vector<Thinning::Calls> calls;
    std::vector<uint64_t> state;
    uint64_t waiting_bytes = 0;
  };

  absl::StatusOr<Run> Look(const stored::Run& record, absl::Time now) const;
  // The one written to longest ago comes first.
  absl::StatusOr<std::vector<Run>> Survey(absl::Time now) const;
  bool IsLive(uint32_t run, const stored::Attempt& attempt, absl::Time now) const;
  absl::StatusOr<uint64_t> LastSequenceAt(const Run& run, const stored::Attempt& attempt,
                                          absl::Time time) const;
  // Returns the bytes removed.
  absl::StatusOr<uint64_t> ThinRun(Run& run, Pass pass, uint64_t enough_bytes, absl::Time now);
  // Returns whether it did: it leaves a run that has changed since the survey.
  absl::StatusOr<bool> Delete(const Run& run, std::string_view why, absl::Time now);
  absl::Status ByAge(absl::Time now);
  absl::Status BySize(absl::Time now);
  // Of `runs`, as surveyed, as many as it takes to free `bytes`.
  absl::Status DeleteOldest(std::vector<Run> runs, uint64_t bytes, absl::Time now);

  const Store store_;
  ExpiredRuns* const expired_;
  const StoreLimits limits_;
  const Deleter delete_run_;
  const std::atomic<bool>& stop_;
  const absl::Time started_ = absl::Now();
  absl::Time aged_ = absl::InfinitePast();
  std::map<std::pair<uint32_t, Pass>, Exhausted> exhausted_;
};

}  // namespace probe
