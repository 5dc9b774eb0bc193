// Opens a run that lies on several servers as one RunSource, for the analyses to read. `fan_out`
// must outlive the source.
#pragma once

#include <memory>

#include "comparator/analysis/run_source.h"
#include "server/cluster/cluster_run.h"

namespace probe {

// Only the ranks, attempts and steps of `filter` count.
absl::StatusOr<std::unique_ptr<RunSource>> OpenClusterSource(FanOut& fan_out, const ClusterRun& run,
                                                             const v1::Filter& filter);

// As OpenStepSource.
absl::StatusOr<std::unique_ptr<RunSource>> OpenClusterStep(FanOut& fan_out, const ClusterRun& run,
                                                           uint64_t step);

}  // namespace probe
