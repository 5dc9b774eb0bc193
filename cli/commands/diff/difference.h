// How two tensors differ, element by element.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cli/runs/loaded_tensor.h"

namespace probe {

struct DifferenceOptions {
  // Unset: chosen for each pair of tensors, as Compare describes.
  std::optional<double> atol;
  std::optional<double> rtol;
  int64_t shown = 20;  // How many of the wrong numbers to list.
};

struct TensorDifference {
  bool same_shape = false;
  bool identical = false;  // In dtype, shape and every bit.
  int64_t count = 0;       // Of the longer one's numbers.
  int64_t wrong = 0;       // Those that the shorter lacks are among them.
  // The tolerances that were applied.
  double atol = 0;
  double rtol = 0;
  // Over the numbers that are finite on both sides.
  double max_absolute = 0;
  double max_relative = 0;
  double cosine = 0;  // NaN if either side is all zero.
  std::vector<int64_t> first_wrong;

  bool close() const { return same_shape && wrong == 0; }
};

// The numbers are paired in row-major order. One is wrong if it is further from the right one than
// `atol + rtol * |right|`, or if either is not finite and the other is not the same.
//
// Unless the options set them, `rtol` is 0.001, and `atol` is 0.001 of the right tensor's typical
// magnitude, so that scaling both tensors changes nothing. Between integers both are 0.
TensorDifference Compare(const LoadedTensor& left, const LoadedTensor& right,
                         const DifferenceOptions& options);

}  // namespace probe
