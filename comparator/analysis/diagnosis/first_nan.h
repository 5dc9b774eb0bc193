// Finds the rank and the call that made a run's first NaN or infinity.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "comparator/analysis/run_source.h"
#include "probe/v1/diagnosis.pb.h"

namespace probe {

// Reads each job's steps in order, a rank at a time, up to the first in which a non-finite value
// lasts. It needs only statistics, and stops with Cancelled once `cancelled` says so.
absl::StatusOr<v1::FindFirstNanResponse> FindFirstNan(RunSource& source,
                                                      absl::FunctionRef<bool()> cancelled);

}  // namespace probe
