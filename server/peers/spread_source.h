// A run that lies on several servers, for the analyses. Each function borrows `inquiry`.
#pragma once

#include <memory>

#include "comparator/analysis/run_source.h"
#include "server/peers/spread_run.h"

namespace probe {

// Only the ranks, attempts and steps of `filter` count.
absl::StatusOr<std::unique_ptr<RunSource>> OpenSpreadSource(Inquiry& inquiry, const SpreadRun& run,
                                                            const v1::Filter& filter);

// As OpenStepSource.
absl::StatusOr<std::unique_ptr<RunSource>> OpenSpreadStep(Inquiry& inquiry, const SpreadRun& run,
                                                          uint64_t step);

}  // namespace probe
