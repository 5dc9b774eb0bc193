// Reads the store's marks of the steps that are due for a check across ranks.
#pragma once

#include <vector>

#include "probe/v1/peers.pb.h"
#include "query/order.h"
#include "server/store/database.h"

namespace probe {

// The ids of the runs that have any such step.
absl::StatusOr<std::vector<uint32_t>> RunsWithDueSteps(const Database& database,
                                                       v1::StepCheck check);

// Up to `most` steps of the run, rising from `first`.
absl::StatusOr<std::vector<v1::DueStep>> DueSteps(const Database& database, v1::StepCheck check,
                                                  uint32_t run, uint64_t first = 0,
                                                  size_t most = kListedSteps);

}  // namespace probe
