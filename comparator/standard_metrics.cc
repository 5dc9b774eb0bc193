#include "comparator/standard_metrics.h"

#include <cmath>

#include "comparator/blocks.h"

namespace probe {
namespace {

constexpr double kOutlier = 0.1;

struct Sums {
  double dot = 0, actual_squares = 0, expected_squares = 0, error_squares = 0;
  double within2 = 0, within3 = 0, within4 = 0, unequal = 0, balance = 0;
  double small = 0, small_bad = 0, normal_squares = 0, relative_sum = 0, relative_bad = 0;
  double ulp_sum = 0, ulp_bad = 0, accumulative_bad = 0;
  Maximum max_error, max_relative, max_ulp, max_outlying;
};

// Every number is finite.
PROBE_VECTORISED void AddBlock(const DTypeInfo& type, const StandardLimits& shared,
                               const double* actual, const double* expected, int64_t count,
                               Sums& sums) {
  const StandardLimits limits = shared;
  const double step = 2 * type.unit_roundoff();
  const double min_normal = type.min_normal();
  Sums s = sums;
  for (int64_t i = 0; i < count; ++i) {
    const double d = actual[i], b = expected[i];
    const double size = std::abs(b), error = std::abs(d - b);
    const double relative = error / (size + limits.epsilon);
    const double ulps = error / (step * std::max(Binade(b), min_normal));
    // A correctly rounded element never counts as a miss.
    const double missed = ulps > 0.5 ? 1 : 0;
    const double is_small = size <= limits.small ? 1 : 0;
    const double normal_relative = (1 - is_small) * relative;
    {
      PROBE_ANY_ORDER
      s.dot += d * b;
      s.actual_squares += d * d;
      s.expected_squares += b * b;
      s.error_squares += error * error;
      s.within2 += relative < 1e-2 ? 1 : 1 - missed;
      s.within3 += relative < 1e-3 ? 1 : 1 - missed;
      s.within4 += relative < 1e-4 ? 1 : 1 - missed;
      s.unequal += missed;
      s.balance += d > b ? missed : -missed;
      s.small += is_small;
      s.small_bad += error > limits.atol ? is_small * missed : 0;
      s.normal_squares += (1 - is_small) * error * error;
      s.relative_sum += normal_relative;
      s.relative_bad += normal_relative > limits.rtol ? missed : 0;
      s.ulp_sum += ulps;
      s.ulp_bad += ulps > limits.ulp_limit ? 1 : 0;
      s.accumulative_bad += (size <= 1 ? error : relative) > limits.accumulative_bound ? missed : 0;
    }
    s.max_error.Add(error);
    s.max_relative.Add(normal_relative);
    s.max_ulp.Add(ulps);
    s.max_outlying.Add(missed * error - kOutlier * size);
  }
  sums = s;
}

PROBE_VECTORISED bool AllRegular(const double* actual, const double* expected, int64_t count,
                                 double max) {
  int64_t regular = 0;
  for (int64_t i = 0; i < count; ++i) {
    regular += int64_t{std::abs(actual[i]) <= max} + int64_t{std::abs(expected[i]) <= max};
  }
  return regular == 2 * count;
}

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
  Sums sums;
  double non_finite = 0, non_finite_bad = 0;
  ForEachBlock(actual, [&](int64_t first, const double* values, int64_t count) {
    const double* wanted = expected + first;
    if (AllRegular(values, wanted, count, type.max)) {
      return AddBlock(type, limits, values, wanted, count, sums);
    }
    for (int64_t i = 0; i < count; ++i) {
      const double d = values[i], rounded = RoundTo(type, wanted[i]);
      if (std::isfinite(d) && std::isfinite(rounded)) {
        AddBlock(type, limits, values + i, wanted + i, 1, sums);
        continue;
      }
      ++non_finite;
      const bool nan_expected = std::isnan(rounded) || (std::isinf(rounded) && !type.has_infinity);
      if (d != rounded && !(std::isnan(d) && nan_expected)) ++non_finite_bad;
    }
  });

  const auto n = static_cast<double>(actual.count * type.parts());
  const double finite = n - non_finite, matching = non_finite - non_finite_bad;
  const double normal = finite - sums.small;
  const auto within = [&](double count) { return n > 0 ? (count + matching) / n : 1; };
  v1::StandardMetrics metrics;
  if (n > 1 && sums.actual_squares > 0 && sums.expected_squares > 0) {
    const double norms = std::sqrt(sums.actual_squares) * std::sqrt(sums.expected_squares);
    metrics.set_cosine(std::clamp(sums.dot / norms, -1.0, 1.0));
  }
  metrics.set_max_absolute(sums.max_error.value());
  metrics.set_within_hundredth(within(sums.within2));
  metrics.set_within_thousandth(within(sums.within3));
  metrics.set_within_ten_thousandth(within(sums.within4));
  metrics.set_error_rate(Share(sums.unequal + non_finite_bad, n));
  metrics.set_error_balance(Share(std::abs(sums.balance), n));
  metrics.set_rmse(std::sqrt(Share(sums.normal_squares, n) * (n / (normal + 1e-4) + 1e-4)));
  metrics.set_small_value_errors(Share(sums.small_bad, sums.small));
  metrics.set_max_relative(sums.max_relative.value());
  metrics.set_mean_relative(Share(sums.relative_sum, normal));
  metrics.set_non_finite_errors(Share(non_finite_bad, non_finite));
  metrics.set_relative_errors(Share(sums.relative_bad, normal));
  metrics.set_absolute_errors(metrics.small_value_errors());
  metrics.set_max_ulp(sums.max_ulp.value());
  metrics.set_mean_ulp(Share(sums.ulp_sum, finite));
  metrics.set_ulp_errors(Share(sums.ulp_bad + non_finite_bad, n));
  metrics.set_relative_norm(
      sums.error_squares > 0 ? std::sqrt(sums.error_squares / sums.expected_squares) : 0);
  metrics.set_accumulative_errors(Share(sums.accumulative_bad, finite));
  metrics.set_outlier(sums.max_outlying.value() >
                      kOutlier * std::sqrt(Share(sums.expected_squares, finite)));
  return metrics;
}

}  // namespace probe
