// Finds the values in which two checkpoints differ. docs/checkpoints.md says how.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "comparator/analysis/compare/checkpoints/checkpoint.h"
#include "probe/v1/compare.pb.h"

namespace probe {

// The summary has no ranks, steps or calls, and counts the tensors in `values`. With `exact`
// nothing is put down to rounding. `progress` is told how many values are done, and how many there
// are. Fails if a tensor cannot be read back.
absl::StatusOr<v1::CompareSummary> CompareCheckpoints(
    const Checkpoint& tested, const Checkpoint& reference, bool exact,
    absl::FunctionRef<void(uint64_t done, uint64_t total)> progress);

}  // namespace probe
