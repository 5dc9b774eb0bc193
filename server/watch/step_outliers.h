// Applies the RankOutlierRule to every monitored tensor in one step of one job.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "query/engine/sharded_run.h"
#include "server/store/monitoring_index.h"
#include "server/watch/rank_outlier_rule.h"

namespace probe {

// A series, a tensor rank, and which of the series' readings in a step.
using WatchedTensor = std::tuple<uint64_t, uint32_t, uint32_t>;
using RankOutlierRules = absl::flat_hash_map<WatchedTensor, RankOutlierRule>;

struct StepOutliers {
  using Attempt = const ShardedRun::Attempt*;

  // In the order of their keys. Each has the number that its attempt's own shard uses.
  std::vector<std::pair<Attempt, KeyedAlert>> outliers;
  // Some rank's own rule fired.
  bool own_alerts = false;
  // The captures that the other attempts' configs ask for after an alert.
  std::map<Attempt, v1::Control> captures;
};

// The attempt's rank, and the number that its own shard uses for it.
v1::CallId OwnId(const ShardedRun::Attempt& attempt);

// Reads the step's readings from the shards. `attempts` are of different ranks of `job`. `rules`
// hold the earlier steps, and take in this one.
absl::StatusOr<StepOutliers> FindRankOutliers(const FanOut& fan_out, const std::string& job,
                                              std::span<const StepOutliers::Attempt> attempts,
                                              uint64_t step, RankOutlierRules& rules);

}  // namespace probe
