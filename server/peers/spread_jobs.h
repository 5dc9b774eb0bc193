// Which runs and jobs the servers of a group have together.
#pragma once

#include <string>

#include "server/peers/inquiry.h"

namespace probe {

absl::StatusOr<v1::ListRunsResponse> GatherRuns(Inquiry& inquiry,
                                                const v1::ListRunsRequest& request);

// As QueryService.FindJob. Times are by this server's clock.
absl::StatusOr<v1::FindJobResponse> GatherJobs(Inquiry& inquiry, const std::string& name);

}  // namespace probe
