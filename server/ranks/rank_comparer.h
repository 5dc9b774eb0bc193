// Compares the ranks of each step that has had something new, and revises the verdicts of its
// collectives and of its updates of weights.
#pragma once

#include <functional>
#include <map>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "comparator/diagnosis/rank_check.h"
#include "server/ingest/presence.h"
#include "server/store/writer.h"

namespace probe {

// Thread-safe. Its own thread takes a step once its calls are judged, and the ranks that are still
// connected have gone on from it or fallen quiet. What is due is in the store, so a restart loses
// only what earlier steps had shown about which weights are replicas.
class RankComparer {
 public:
  // Borrows the first three. `policy` gives the server's own.
  RankComparer(const StoreReader& reader, StoreWriter& writer, const Presence& presence,
               std::function<v1::Policy()> policy);
  ~RankComparer();

  // Takes the run's steps that are due now, as far as their calls are judged.
  absl::Status CompareNow(uint32_t run);

  // How many steps of the run are due, up to 1000.
  absl::StatusOr<uint32_t> DueSteps(uint32_t run) const;

 private:
  struct Due {
    uint64_t step = 0;
    std::string mark;  // Changes with each arrival.
  };
  struct RunState {
    RankCheck check;
    Due waiting;  // On which the ranks still are.
    absl::Time quiet_since;
    absl::Duration last_took;
  };

  void Run();
  // Of the first run, from `run` on, that has any; it sets `run` to that.
  absl::StatusOr<std::vector<Due>> ListDue(uint32_t& run) const;
  // These three return whether they got to the end.
  absl::StatusOr<bool> CompareAll();
  absl::StatusOr<bool> CompareSteps(uint32_t run, const std::vector<Due>& steps, bool patiently);
  absl::StatusOr<bool> CompareStep(uint32_t run, const Due& due, RunState& state)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::StatusOr<bool> IsSettled(uint32_t run, const Due& due, RunState& state) const;

  const StoreReader& reader_;
  StoreWriter& writer_;
  const Presence& presence_;
  const std::function<v1::Policy()> policy_;
  absl::Mutex mu_;
  std::map<uint32_t, RunState> runs_ ABSL_GUARDED_BY(mu_);
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace probe
