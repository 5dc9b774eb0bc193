// Joins what the shards hold of a run into one RunSource, for the analyses to read.
#pragma once

#include <memory>
#include <vector>

#include "comparator/analysis/run_source.h"
#include "query/engine/sharded_run.h"

namespace probe {

// Only the ranks, attempts and steps of `filter` count. `fan_out` must outlive the source.
absl::StatusOr<std::unique_ptr<RunSource>> OpenShardedSource(const FanOut& fan_out,
                                                             const ShardedRun& run,
                                                             const v1::Filter& filter);

// `parts` has a source for each of the run's holders, with that shard's own numbers for attempts.
std::unique_ptr<RunSource> JoinSources(const ShardedRun& run,
                                       std::vector<std::unique_ptr<RunSource>> parts,
                                       const v1::Filter& filter);

}  // namespace probe
