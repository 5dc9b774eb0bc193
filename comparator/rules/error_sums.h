// The comparator's inner loops, each one pass over a block of numbers with the widest vectors that
// this processor has. They leave the few numbers that need thought to their callers.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "common/record/dtype.h"
#include "comparator/rules/errors.h"
#include "comparator/rules/standard_metrics.h"

namespace probe {

// The most numbers in a block, and a multiple of any vector's.
inline constexpr int64_t kBlockNumbers = 1024;
using Block = std::array<double, kBlockNumbers>;

// Calls visit(first, values, count) on the numbers of `elements` as doubles, a block at a time,
// until it returns false.
template <typename Visit>
void ForEachBlock(const Elements& elements, Visit visit) {
  const DTypeInfo& type = Info(elements.dtype);
  const int64_t most = kBlockNumbers / type.parts();
  alignas(64) Block values;
  for (int64_t first = 0; first < elements.count; first += most) {
    const int64_t count = std::min(most, elements.count - first);
    Decode(elements.dtype, static_cast<const char*>(elements.data) + first * type.size, count,
           values.data());
    if (!visit(first * type.parts(), values.data(), count * type.parts())) return;
  }
}

// An allowance and a type, as plain numbers for the loop.
struct ErrorRule {
  // In unit roundoffs of the output's type. Correct rounding takes up to one, so it scores at most
  // 1/3.
  static constexpr double kRounding = 3;
  // What errors may come to on average, as against one at a time. Truncating instead of rounding
  // leaves 0.18 roundoffs beyond the half step that is forgiven.
  static constexpr double kTypicalRounding = 0.125;
  static constexpr double kTypicalNoise = 0.25;
  // In last places. A value that must be rounded may go by way of float32, and so miss a near tie.
  static constexpr double kNearest = 0.5001;

  double max, roundoff, min_normal, floor, relative, atol, rtol;
  bool exact;
};

struct ErrorSums {
  double max_score = 0, max_error = 0, wrong = 0;
  double error_squares = 0, expected_squares = 0;
  double excess = 0, outward_excess = 0, excess_squares = 0;
  // Numbers that are in none of the sums, and have a NaN for a score.
  int64_t undecided = 0;
};

// Writes each number's score to `scores`. The same infinity on both sides, or a NaN on both, is
// right. Any other number beyond the type's range is undecided, as is one that must be exact and is
// not plainly so.
ErrorSums SumErrors(const ErrorRule& rule, const double* actual, const double* expected,
                    const double* noise, int64_t count, Block& scores);

// Over the numbers that are within the type's range on both sides. A correctly rounded one is never
// counted as beyond a limit.
struct StandardSums {
  double dot = 0, actual_squares = 0, expected_squares = 0, error_squares = 0;
  double normal_squares = 0, relative_sum = 0, ulp_sum = 0;
  double max_error = 0, max_relative = 0, max_ulp = 0, max_outlying = 0;
  int64_t beyond2 = 0, beyond3 = 0, beyond4 = 0, unequal = 0, above = 0;
  int64_t normal = 0, small_bad = 0, relative_bad = 0, ulp_bad = 0, accumulative_bad = 0;
  // The other numbers: the same infinity on both sides or a NaN on both, and the rest.
  int64_t matching = 0, undecided = 0;
};

// `max` is the end of the range.
void AddStandardSums(const DTypeInfo& type, double max, const StandardLimits& limits,
                     const double* actual, const double* expected, int64_t count,
                     StandardSums& sums);

// Of one run's numbers against another's. A pair of which one is not finite counts as two zeros.
struct PairSums {
  // msprobe's, which stands in for a reference of zero.
  static constexpr double kEpsilon = 0x1p-52;

  double dot = 0, tested_squares = 0, reference_squares = 0, error_squares = 0, reference_sum = 0;
  double peak = 0, max_error = 0, max_relative = 0;
  int64_t beyond_thousandth = 0, beyond_five_thousandths = 0;
  bool non_finite_differ = false;
};

void AddPairSums(const double* tested, const double* reference, int64_t count, PairSums& sums);

// The share of its own size, and of the tensor's, beyond which an element's error is an outlier.
inline constexpr double kOutlier = 0.1;

}  // namespace probe
