// The OutlierCheck compares the monitor's readings across ranks as steps arrive. It stores an alert
// for each outlier, and orders the captures that follow an alert.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/watch/step_outliers.h"
#include "server/watch/step_watcher.h"

namespace probe {

// It takes a step once every rank of the launch has sent it, or it has waited a while for those
// that have not; the step is taken again if they do. From earlier steps it remembers each tensor's
// spread.
class OutlierCheck final : public StepCheck {
 public:
  v1::StepCheck kind() const override { return v1::STEP_CHECK_OUTLIERS; }
  absl::Duration poll() const override { return absl::Milliseconds(100); }
  absl::StatusOr<Progress> CheckDueSteps(const Turn& turn) override;
  void Report(const absl::Status& status) override;

 private:
  struct History {
    RankOutlierRules rules;
    std::optional<uint64_t> step;  // The last that they have taken in.
  };
  struct LaunchState {
    // Steps that a late rank makes due again must not disturb what the newest ones go by.
    History newest, repeated;
    std::optional<uint32_t> quiet_steps;  // Since the last alert, if there was one.
    absl::Time used;
  };
  // The attempts that were launched together, by a name that they share.
  using Launches = std::map<std::string, std::vector<const ShardedRun::Attempt*>>;

  static bool IsSettled(const Launches& launches, uint64_t step, absl::Duration waited,
                        bool patiently);
  absl::Status CheckStep(const FanOut& fan_out, const ShardedRun& run, const Launches& launches,
                         uint64_t step) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  LaunchState& StateOf(const JobKey& job, const std::string& launch)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  absl::Mutex mu_;
  std::map<std::pair<JobKey, std::string>, LaunchState> launches_ ABSL_GUARDED_BY(mu_);
};

// When the step's latest readings reached any shard, by this process's clock.
absl::Time LastArrival(const ShardedRun& run, uint64_t step);

}  // namespace probe
