#include "comparator/rules/standard_metrics.h"

#include <cmath>

#include "comparator/rules/error_sums.h"

namespace probe {
namespace {

double Share(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace

const StandardLimits& LimitsFor(v1::DType dtype) {
  static constexpr StandardLimits kHalf{0x1p-23, 0x1p-10, 0x1p-10, 0x1p-16, 0x1p-11,
                                        0x1p-11, 1,       0x1p-8,  0x1p-20};
  static constexpr StandardLimits kBrain{0x1p-8, 0x1p-10, 0x1p-8, 0x1p-16, 0x1p-8,
                                         0x1p-8, 1,       0x1p-7, 0x1p-7};
  static constexpr StandardLimits kSingle{0x1p-52, 0x1p-20, 0x1p-20, 0x1p-30, 0x1p-14,
                                          0x1p-20, 32,      0x1p-11, 0x1p-14};
  const int bits = Info(dtype).mantissa_bits;
  return bits > 10 ? kSingle : bits == 10 ? kHalf : kBrain;
}

v1::StandardMetrics MeasureStandards(const Elements& actual, const double* expected) {
  const DTypeInfo& type = Info(actual.dtype);
  const StandardLimits& limits = LimitsFor(actual.dtype);
  StandardSums sums;
  double non_finite = 0, non_finite_bad = 0;
  ForEachBlock(actual, [&](int64_t first, const double* values, int64_t count) {
    AddStandardSums(type, type.max, limits, values, expected + first, count, sums);
    for (int64_t i = 0; sums.undecided > 0 && i < count; ++i) {
      const double d = values[i], b = expected[first + i];
      const bool in_range = std::abs(d) <= type.max && std::abs(b) <= type.max;
      if (in_range || d == b || (std::isnan(d) && std::isnan(b))) continue;
      --sums.undecided;
      const double rounded = RoundTo(type, b);
      if (std::isfinite(d) && std::isfinite(rounded)) {
        AddStandardSums(type, INFINITY, limits, &d, &b, 1, sums);
        continue;
      }
      ++non_finite;
      const bool nan_expected = std::isnan(rounded) || (std::isinf(rounded) && !type.has_infinity);
      if (d != rounded && !(std::isnan(d) && nan_expected)) ++non_finite_bad;
    }
    return true;
  });

  non_finite += sums.matching;
  const auto n = static_cast<double>(actual.count * type.parts());
  const double finite = n - non_finite, normal = sums.normal;
  const auto within = [&](double beyond) { return n > 0 ? (n - beyond - non_finite_bad) / n : 1; };
  v1::StandardMetrics metrics;
  if (n > 1 && sums.actual_squares > 0 && sums.expected_squares > 0) {
    const double norms = std::sqrt(sums.actual_squares) * std::sqrt(sums.expected_squares);
    metrics.set_cosine(std::clamp(sums.dot / norms, -1.0, 1.0));
  }
  metrics.set_max_absolute(sums.max_error);
  metrics.set_within_hundredth(within(sums.beyond2));
  metrics.set_within_thousandth(within(sums.beyond3));
  metrics.set_within_ten_thousandth(within(sums.beyond4));
  metrics.set_error_rate(Share(sums.unequal + non_finite_bad, n));
  metrics.set_error_balance(Share(std::abs(2 * sums.above - sums.unequal), n));
  metrics.set_rmse(std::sqrt(Share(sums.normal_squares, n) * (n / (normal + 1e-4) + 1e-4)));
  metrics.set_small_value_errors(Share(sums.small_bad, finite - normal));
  metrics.set_max_relative(sums.max_relative);
  metrics.set_mean_relative(Share(sums.relative_sum, normal));
  metrics.set_non_finite_errors(Share(non_finite_bad, non_finite));
  metrics.set_relative_errors(Share(sums.relative_bad, normal));
  metrics.set_absolute_errors(metrics.small_value_errors());
  metrics.set_max_ulp(sums.max_ulp);
  metrics.set_mean_ulp(Share(sums.ulp_sum, finite));
  metrics.set_ulp_errors(Share(sums.ulp_bad + non_finite_bad, n));
  metrics.set_relative_norm(
      sums.error_squares > 0 ? std::sqrt(sums.error_squares / sums.expected_squares) : 0);
  metrics.set_accumulative_errors(Share(sums.accumulative_bad, finite));
  metrics.set_outlier(sums.max_outlying >
                      kOutlier * std::sqrt(Share(sums.expected_squares, finite)));
  return metrics;
}

}  // namespace probe
