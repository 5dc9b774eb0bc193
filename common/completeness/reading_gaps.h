// What is missing from the readings that a job's monitors took.
#pragma once

#include "common/completeness/capture_gaps.h"
#include "probe/v1/monitor.pb.h"

namespace probe {

// `attempts` are those that `filter` chooses, and `progress` is of the whole job.
v1::Completeness ReadingGaps(const Attempts& attempts, const v1::GetMonitoringResponse& progress,
                             const v1::MonitorFilter& filter);

}  // namespace probe
