// The monitor's readings on every server of the group, of the runs whose ranks this one compares.
#pragma once

#include "server/monitor/watched_run.h"
#include "server/peers/spread_run.h"

namespace probe {

class SpreadWatchedRuns final : public WatchedRuns {
 public:
  // Borrows `peers`.
  explicit SpreadWatchedRuns(Peers& peers) : peers_(peers) {}

  std::optional<uint64_t> version() const override { return std::nullopt; }
  absl::StatusOr<std::vector<DueSteps::Run>> Runs() override;
  absl::StatusOr<std::unique_ptr<WatchedRun>> Open(const DueSteps::Run& run) override;

 private:
  Peers& peers_;
};

// With what each attempt has sent of the monitor's, and the steps in which that is to be compared.
absl::StatusOr<SpreadRun> FindMonitored(Inquiry& inquiry, const std::string& run);

}  // namespace probe
