// Decides what the store lets go of, by age and by size. docs/storage.md states the rules.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "server/admin/store_limits.h"
#include "server/admin/thinning.h"
#include "server/ingest/presence.h"
#include "server/store/writer.h"

namespace probe {

// In a group a run is deleted whole, so retention only names here those that it would delete, again
// at each sweep. Thread-safe.
class ExpiredRuns {
 public:
  struct Expiry {
    absl::Time unwritten_since;  // On every server, for the run to go.
    std::string why;
  };

  void Add(const std::string& run, Expiry expiry) {
    absl::MutexLock lock(mu_);
    runs_[run] = std::move(expiry);
  }
  std::map<std::string, Expiry> Take() {
    absl::MutexLock lock(mu_);
    return std::exchange(runs_, {});
  }

 private:
  absl::Mutex mu_;
  std::map<std::string, Expiry> runs_ ABSL_GUARDED_BY(mu_);
};

// The store that is kept. Its parts must outlive whatever is given this.
struct Kept {
  Database& database;
  const StoreReader& reader;
  StoreWriter& writer;
  const Presence& presence;
  ExpiredRuns* expired = nullptr;  // Null for a server that is alone.
};

// Not thread-safe.
class Retention {
 public:
  // A rank that has not said goodbye counts as live for this long after it was last heard, or the
  // server started.
  static constexpr absl::Duration kGrace = absl::Minutes(10);

  using Deleter = std::function<absl::Status(uint32_t run)>;
  // `stop` cuts a sweep short, and must outlive this.
  Retention(Kept store, const StoreLimits& limits, Deleter delete_run,
            const std::atomic<bool>& stop)
      : store_(store), limits_(limits), delete_run_(std::move(delete_run)), stop_(stop) {}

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
  // Leaves a run that has changed since the survey.
  absl::Status Delete(const Run& run, const ExpiredRuns::Expiry& expiry, absl::Time now);
  absl::Status ByAge(absl::Time now);
  absl::Status BySize(absl::Time now);

  const Kept store_;
  const StoreLimits limits_;
  const Deleter delete_run_;
  const std::atomic<bool>& stop_;
  const absl::Time started_ = absl::Now();
  absl::Time aged_ = absl::InfinitePast();
  std::map<std::pair<uint32_t, Pass>, Exhausted> exhausted_;
};

}  // namespace probe
