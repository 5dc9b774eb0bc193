// Puts the pieces of a value together, as elements or as statistics, and measures two such wholes.
#pragma once

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "comparator/analysis/compare/difference.h"
#include "comparator/analysis/compare/values/allowance.h"
#include "comparator/analysis/compare/values/value_pairs.h"

namespace probe::compare {

// In row-major order.
using WholeElements = std::vector<double>;

// Nothing if some piece's bytes were not captured or have gone, if its type is complex, or if the
// whole would take more than `most_bytes` in float32.
absl::StatusOr<std::optional<WholeElements>> ReadWhole(const Assembly& assembly,
                                                       int64_t most_bytes);

// A tensor with the whole's shape and dtype. It has statistics if those follow from the pieces'.
v1::Tensor DescribeWhole(const Assembly& assembly);

struct Measurement {
  Difference difference;
  // The tested value over the reference's, if the two differ by nothing but one factor.
  std::optional<double> factor;
  std::optional<Lean> lean;  // Only where the elements were compared.
};

// By their elements, which are as many on each side.
Measurement MeasureElements(const Overlay& overlay, const WholeElements& tested,
                            const WholeElements& reference);

// For an overlay of single pieces with one shape and no weights, this spares the conversion to
// float64. For any other it compares the statistics. The basis is kNothing if there are none.
absl::StatusOr<Measurement> MeasureAsRecorded(const Overlay& overlay, int64_t most_bytes);

// Whether MeasureAsRecorded would look at the elements, if there are any.
bool IsDirect(const Overlay& overlay);

}  // namespace probe::compare
