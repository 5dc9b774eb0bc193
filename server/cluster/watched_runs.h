// ClusterWatchedRuns gives the OutlierWatcher the monitor's readings from every server of the
// group. It covers the runs that are assigned to this server.
#pragma once

#include "server/cluster/cluster_run.h"
#include "server/watch/watched_run.h"

namespace probe {

class ClusterWatchedRuns final : public WatchedRuns {
 public:
  // Borrows `peers`.
  explicit ClusterWatchedRuns(Peers& peers) : peers_(peers) {}

  std::optional<uint64_t> version() const override { return std::nullopt; }
  absl::StatusOr<std::vector<DueSteps::Run>> Runs() override;
  absl::StatusOr<std::unique_ptr<WatchedRun>> Open(const DueSteps::Run& run) override;

 private:
  Peers& peers_;
};

// With what each attempt has sent of the monitor's, and the steps in which that is to be compared.
absl::StatusOr<ClusterRun> FindMonitored(FanOut& fan_out, const std::string& run);

}  // namespace probe
