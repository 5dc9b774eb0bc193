// The RankComparer is the check that compares the ranks of each step that has had something new,
// and revises the verdicts of its collectives, its updates of weights and its DTensor calls.
#pragma once

#include <map>
#include <string>

#include "absl/synchronization/mutex.h"
#include "comparator/analysis/diagnosis/rank_check.h"
#include "server/watch/step_watcher.h"
#include "server/watch/worker_dtensor_judge.h"

namespace probe {

// It takes a step once its calls are judged, and the ranks that are still connected have gone on
// from it or fallen quiet. From earlier steps it remembers which weights are replicas.
class RankComparer final : public StepCheck {
 public:
  explicit RankComparer(Workers workers) : workers_(std::move(workers)) {}

  v1::StepCheck kind() const override { return v1::STEP_CHECK_RANKS; }
  absl::Duration poll() const override { return absl::Milliseconds(200); }
  absl::StatusOr<Progress> CheckDueSteps(const Turn& turn) override;
  void Report(const absl::Status& status) override;

 private:
  struct JobState {
    RankCheck check;
    // The step on which the ranks still are, with its marks, and since when that has been so.
    std::string waiting_for;
    absl::Time quiet_since;
    absl::Duration last_took;
  };

  // Returns false if the step has to wait.
  absl::StatusOr<bool> CheckStep(const Turn& turn, uint64_t step);
  static bool IsSettled(const ShardedRun& run, uint64_t step, JobState& state);

  const Workers workers_;
  absl::Mutex mu_;
  std::map<JobKey, JobState> jobs_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
