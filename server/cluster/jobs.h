// Merges the servers' lists of runs and jobs into one list for the group.
#pragma once

#include <string>

#include "server/cluster/fan_out.h"

namespace probe {

absl::StatusOr<v1::ListRunsResponse> GatherRuns(FanOut& fan_out,
                                                const v1::ListRunsRequest& request);

// As QueryService.FindJob. Times are by this server's clock.
absl::StatusOr<v1::FindJobResponse> GatherJobs(FanOut& fan_out, const std::string& name);

}  // namespace probe
