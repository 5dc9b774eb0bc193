// Sums up runs that lie on several servers.
#pragma once

#include "server/cluster/fan_out.h"

namespace probe {

void AddCounts(const v1::Counts& from, v1::Counts& to);

absl::StatusOr<v1::GetSummaryResponse> GatherSummary(FanOut& fan_out,
                                                     const v1::GetSummaryRequest& request);

}  // namespace probe
