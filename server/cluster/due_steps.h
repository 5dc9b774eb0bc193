// ClusterDueSteps lists the steps whose ranks are waiting to be compared, on any server of the
// group. It covers the runs that are assigned to this server.
#pragma once

#include "server/cluster/cluster_run.h"
#include "server/watch/due_steps.h"

namespace probe {

// One server compares a run, so that each tensor crosses the network once and what earlier steps
// showed is in one place. Nothing is stored with that server, so the choice may change.
absl::Status AskToCompare(FanOut& fan_out, const std::string& run, bool monitoring);
// Those of the runs that are due anywhere for which it is this server.
absl::StatusOr<std::vector<DueSteps::Run>> RunsToCompare(Peers& peers,
                                                         const v1::DueRunsQuestion& question);
absl::StatusOr<DueSteps::Run> FindRunToCompare(Peers& peers, const std::string& name);

class ClusterDueSteps final : public DueSteps {
 public:
  // Borrows `peers`.
  explicit ClusterDueSteps(Peers& peers) : peers_(peers) {}

  std::optional<uint64_t> version() const override { return std::nullopt; }
  absl::StatusOr<std::vector<Run>> Runs() override { return RunsToCompare(peers_, {}); }
  absl::StatusOr<std::vector<Step>> List(const Run& run) override;
  absl::StatusOr<bool> IsOn(const Run& run, uint64_t step) override;
  absl::StatusOr<bool> Compare(const Run& run, uint64_t step, RankCheck& check,
                               const absl::Notification& stop) override;

 private:
  Peers& peers_;
};

}  // namespace probe
