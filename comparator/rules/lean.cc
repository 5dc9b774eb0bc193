#include "comparator/rules/lean.h"

#include <cmath>

#include "comparator/rules/error_sums.h"

namespace probe {
namespace {

// A score of a half still passes, so each of these is twice what a sound kernel may show.
constexpr double kLeanDeviations = 12;
constexpr double kLeanOfRoundings = 6;
// In unit roundoffs. A cast that truncates leans by 0.7.
constexpr double kLeastLean = 1.0 / 3;

constexpr double kSmallestCounted = 1e-30, kLargestCounted = 1e4;

}  // namespace

Lean MeasureLean(const Elements& actual, const double* expected) {
  double outward = 0, squares = 0, sizes = 0;
  ForEachBlock(actual, [&](int64_t first, const double* values, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      const double wanted = expected[first + i], size = std::abs(wanted);
      const double error = (values[i] - wanted) * std::copysign(1.0, wanted);
      if (!(size > kSmallestCounted && size < kLargestCounted && std::isfinite(error))) continue;
      outward += error;
      squares += error * error;
      sizes += size;
    }
    return true;
  });
  return sizes == 0 ? Lean() : Lean{outward / sizes, std::sqrt(squares) / sizes};
}

double AllowedLean(const Lean& lean, double roundoff, double of_roundings) {
  return kLeanDeviations * lean.deviation + kLeanOfRoundings * of_roundings + kLeastLean * roundoff;
}

}  // namespace probe
