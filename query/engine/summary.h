// Merges the shards' summaries of a run into one.
#pragma once

#include "query/engine/fan_out.h"

namespace probe {

void AddCounts(const v1::Counts& from, v1::Counts& to);

// As QueryService.GetSummary.
absl::StatusOr<v1::GetSummaryResponse> GetSummary(const FanOut& fan_out,
                                                  const v1::GetSummaryRequest& request);

}  // namespace probe
