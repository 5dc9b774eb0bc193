// Measures how far apart two saved tensors are, a block at a time.
#pragma once

#include <optional>

#include "comparator/analysis/compare/checkpoints/checkpoint.h"
#include "comparator/analysis/compare/difference.h"

namespace probe::compare {

struct SavedDifference {
  Difference whole;
  // What is left once each element is forgiven its rounding to each of two different dtypes.
  Difference beyond_conversion;
  // Set if the tested tensor is close to the reference times this.
  std::optional<double> factor;
};

// The tensors have one shape, and are both real or both complex. It holds a few megabytes of each.
// Only `identical` is set for two that have the same dtype and bytes.
absl::StatusOr<SavedDifference> MeasureSaved(const SavedValue& tested, const SavedValue& reference);

}  // namespace probe::compare
