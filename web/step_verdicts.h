// The verdicts of one step of one rank, for the views that show its records.
#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "comparator/analysis/graph/marks.h"
#include "web/request.h"

namespace probe::ui {

// By the calls' sequences. Empty for a dump.
using StepVerdicts = absl::flat_hash_map<uint64_t, graph::Verdict>;
absl::StatusOr<StepVerdicts> VerdictsOfStep(const Request& request, const Subject& subject,
                                            uint32_t rank, uint32_t attempt, uint64_t step);

}  // namespace probe::ui
