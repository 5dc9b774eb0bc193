// Merges the shards' lists of runs and jobs.
#pragma once

#include <string>

#include "query/engine/fan_out.h"

namespace probe {

// As QueryService.FindJob. Its times are by this process's clock.
absl::StatusOr<v1::FindJobResponse> FindJobs(const FanOut& fan_out, const std::string& name);

}  // namespace probe
