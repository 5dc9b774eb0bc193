// The arithmetic of a collective, and how far from exact it may be.
#pragma once

#include <cmath>
#include <cstddef>
#include <optional>
#include <string_view>

#include "common/record/dtype.h"

namespace probe {

enum class Reduction { kCopy, kSum, kAverage, kProduct, kMin, kMax, kAnd, kOr, kXor };

// By c10d's names. Nothing for one that cannot be worked out from the record.
inline std::optional<Reduction> ReductionNamed(std::string_view name) {
  int number = 0;
  for (const char* known : {"SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"}) {
    if (++number, name == known) return static_cast<Reduction>(number);
  }
  return std::nullopt;
}

// The error that summing or multiplying so many terms in `type` may have, in any order, as a share
// of the sum of their sizes or of the product. Of many roundings, not all go the same way.
inline double RoundingShare(const DTypeInfo& type, size_t terms) {
  const auto n = static_cast<double>(terms);
  return type.floating() ? type.unit_roundoff() * std::min(n + 1, 2 + 4 * std::sqrt(n)) : 0;
}

}  // namespace probe
