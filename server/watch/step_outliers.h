// Applies the RankOutlierRule to every monitored tensor in one step of one job.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/watch/rank_outlier_rule.h"
#include "server/watch/watched_run.h"

namespace probe {

// A series, a tensor rank, and which of the series' readings in a step.
using WatchedTensor = std::tuple<uint64_t, uint32_t, uint32_t>;
using RankOutlierRules = absl::flat_hash_map<WatchedTensor, RankOutlierRule>;

struct StepOutliers {
  std::vector<KeyedAlert> outliers;
  // Some rank's own rule fired.
  bool own_alerts = false;
  // The captures that the other attempts' configs ask for after an alert.
  CaptureOrders captures;
};

// `attempts` are of different ranks. `rules` hold the earlier steps, and take in this one.
absl::StatusOr<StepOutliers> FindRankOutliers(WatchedRun& run, std::span<const AttemptKey> attempts,
                                              uint64_t step, RankOutlierRules& rules);

}  // namespace probe
