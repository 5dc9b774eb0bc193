#include "comparator/rules/errors.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "common/record/dtype.h"
#include "comparator/rules/error_sums.h"

namespace probe {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// The root mean square may be this many times the mean.
constexpr double kOverallLimit = 2;
// Averages over n numbers are held to 1 + kFewNumbers / sqrt(n) times their limit, so that for a
// handful of numbers the test of each element decides.
constexpr double kFewNumbers = 24;

ErrorRule RuleOf(const DTypeInfo& type, const Allowance& allowance) {
  const double roundoff = type.unit_roundoff(), min_normal = type.min_normal();
  // Hardware may flush subnormals to zero, but not in the types where they matter.
  const double floor =
      type.min_exponent < -100 ? 2 * min_normal : ErrorRule::kRounding * roundoff * min_normal;
  return {type.max,           roundoff,       min_normal,     floor,
          allowance.relative, allowance.atol, allowance.rtol, allowance.exact};
}

double Slack(const ErrorRule& rule, double expected) {
  return rule.atol + rule.rtol * std::abs(expected);
}

// SumErrors has the same formulas, for vectors.
Bounds BoundsOf(const ErrorRule& rule, double expected, double own_noise) {
  const double size = std::abs(expected);
  const double noise = rule.relative * size + own_noise;
  const double slack = Slack(rule, expected);
  const double binade = std::bit_cast<double>(std::bit_cast<uint64_t>(size) >> 52 << 52);
  return {slack + ErrorRule::kRounding * rule.roundoff * size + rule.floor + noise,
          slack + rule.roundoff * std::max(binade, rule.min_normal),
          ErrorRule::kTypicalRounding * rule.roundoff * size + rule.floor +
              ErrorRule::kTypicalNoise * noise};
}

class Meter {
 public:
  Meter(const Elements& actual, const double* expected, const Allowance& allowance, uint8_t* wrong)
      : type_(Info(actual.dtype)),
        rule_(RuleOf(type_, allowance)),
        allowance_(allowance),
        expected_(expected),
        wrong_(wrong) {}

  void AddBlock(int64_t first, const double* actual, int64_t count) {
    const double before = sums_.max_score;
    alignas(64) Block scores;
    const ErrorSums plain =
        SumErrors(rule_, actual, expected_ + first, Noise(first), count, scores);
    Add(plain);
    for (int64_t i = 0; plain.undecided > 0 && i < count; ++i) {
      if (!std::isnan(scores[i])) continue;
      const ErrorSums one = Decide(first + i, actual[i]);
      scores[i] = one.max_score;
      Add(one);
    }
    for (int64_t i = 0; wrong_ != nullptr && i < count; ++i)
      wrong_[first + i] = scores[i] > 1 ? 1 : 0;
    if (sums_.max_score > before) {
      const int64_t i =
          std::find(scores.begin(), scores.begin() + count - 1, sums_.max_score) - scores.begin();
      worst_ = first + i;
      worst_value_ = actual[i];
    }
  }

  double max_score() const { return sums_.max_score; }

  v1::Errors Finish(int64_t numbers) {
    v1::Errors errors;
    const double n = std::max<double>(numbers, 1);
    const double leniency = 1 + kFewNumbers / std::sqrt(n);
    const auto or_infinite = [](double x) { return std::isnan(x) ? kInfinity : x; };
    errors.set_element_score(sums_.max_score);
    errors.set_overall_score(std::sqrt(sums_.excess_squares / n) / kOverallLimit / leniency);
    errors.set_bias_score(or_infinite(std::abs(sums_.excess) / n / leniency));
    errors.set_bias_score(
        std::max(errors.bias_score(), or_infinite(std::abs(sums_.outward_excess) / n / leniency)));
    errors.set_score(std::max({sums_.max_score, errors.overall_score(), errors.bias_score()}));
    errors.set_max_absolute(sums_.max_error);
    if (sums_.error_squares > 0) {
      errors.set_relative(or_infinite(std::sqrt(sums_.error_squares / sums_.expected_squares)));
    }
    errors.set_wrong_count(static_cast<uint64_t>(sums_.wrong));
    errors.set_non_finite_made(made_);
    errors.set_non_finite_lost(lost_);
    if (sums_.max_score > 0) {
      const double expected = expected_[worst_];
      v1::Errors::Element& element = *errors.mutable_worst();
      element.set_index(worst_ / type_.parts());
      element.set_value(worst_value_);
      element.set_expected(expected);
      const bool bounded = !allowance_.exact && std::isfinite(expected);
      element.set_allowed(bounded ? BoundsOf(rule_, expected, *Noise(worst_)).allowed : 0);
    }
    return errors;
  }

 private:
  void Add(const ErrorSums& other) {
    sums_.max_score = std::max(sums_.max_score, other.max_score);
    sums_.max_error = std::max(sums_.max_error, other.max_error);
    sums_.wrong += other.wrong;
    sums_.error_squares += other.error_squares;
    sums_.expected_squares += other.expected_squares;
    sums_.excess += other.excess;
    sums_.outward_excess += other.outward_excess;
    sums_.excess_squares += other.excess_squares;
  }

  const double* Noise(int64_t first) const {
    static constexpr Block kNone{};
    return allowance_.noise == nullptr ? kNone.data() : allowance_.noise + first;
  }

  // Whether a pair of which one is not finite, or beyond the type's range, is as it should be.
  bool IrregularButRight(double d, double r, double allowed) const {
    const DTypeInfo& type = type_;
    if (d == r || (std::isnan(d) && std::isnan(r))) return true;
    if (std::isnan(r)) return std::isinf(d) && allowance_.any_non_finite;
    const bool overflows = std::isinf(r) || std::abs(r) + allowed > type.max;
    if (!overflows) return false;
    if (std::isnan(d)) return allowance_.any_non_finite || !type.has_infinity;
    // A sum keeps the sign of the first term that overflows, whatever the later ones would add.
    if (std::isinf(d) && std::isfinite(r) && allowance_.any_non_finite) return true;
    // The 8-bit types may saturate.
    return (d < 0) == (r < 0) && (std::isinf(d) || (type.size == 1 && std::abs(d) == type.max));
  }

  ErrorSums Decide(int64_t index, double d) {
    const double r = expected_[index];
    const double allowed = allowance_.exact ? 0 : BoundsOf(rule_, r, *Noise(index)).allowed;
    const double rounded = RoundTo(type_, r);
    if (!std::isfinite(d) || !std::isfinite(rounded)) {
      if (IrregularButRight(d, r, allowed) || (std::isfinite(r) && std::abs(d - r) <= allowed))
        return {};
      ++(std::isfinite(d) ? lost_ : made_);
      return {.max_score = kInfinity, .wrong = 1};
    }
    const double error = std::abs(d - r);
    if (allowance_.exact) {
      const bool right =
          d == rounded || (rounded != r && error <= Ulp(type_, r) * ErrorRule::kNearest);
      return {right ? 0 : kInfinity, error, right ? 0.0 : 1.0, error * error, r * r};
    }
    // The reference is just beyond the type's range, and rounds into it.
    ErrorRule unbounded = rule_;
    unbounded.max = kInfinity;
    Block scores;
    return SumErrors(unbounded, &d, &r, Noise(index), 1, scores);
  }

  const DTypeInfo& type_;
  const ErrorRule rule_;
  const Allowance& allowance_;
  const double* const expected_;
  uint8_t* const wrong_;
  ErrorSums sums_;
  uint64_t made_ = 0;
  uint64_t lost_ = 0;
  int64_t worst_ = 0;  // Meaningless while no number has a score.
  double worst_value_ = 0;
};

}  // namespace

Bounds BoundsAt(v1::DType dtype, const Allowance& allowance, double expected, int64_t index) {
  const DTypeInfo& type = Info(dtype);
  if (!std::isfinite(expected)) return {0, 0, 1};
  if (!allowance.exact) {
    return BoundsOf(RuleOf(type, allowance), expected,
                    allowance.noise == nullptr ? 0 : allowance.noise[index]);
  }
  const double allowed =
      RoundTo(type, expected) == expected ? 0 : Ulp(type, expected) * ErrorRule::kNearest;
  return {allowed, allowed, kInfinity};
}

v1::Errors Measure(const Elements& actual, const double* expected, const Allowance& allowance,
                   uint8_t* wrong, double enough) {
  Meter meter(actual, expected, allowance, wrong);
  ForEachBlock(actual, [&](int64_t first, const double* values, int64_t count) {
    meter.AddBlock(first, values, count);
    return !(meter.max_score() > enough);
  });
  return meter.Finish(actual.count * Info(actual.dtype).parts());
}

v1::Errors MeasureDiscrete(const Elements& actual, const void* expected) {
  v1::Errors errors;
  const int size = Info(actual.dtype).size;
  if (actual.count == 0 || std::memcmp(actual.data, expected, actual.count * size) == 0) {
    return errors;
  }
  for (int64_t i = 0; i < actual.count; ++i) {
    const char* a = static_cast<const char*>(actual.data) + i * size;
    const char* b = static_cast<const char*>(expected) + i * size;
    if (std::memcmp(a, b, size) == 0) continue;
    double value = 0;
    double wanted = 0;
    Decode(actual.dtype, a, 1, &value);
    Decode(actual.dtype, b, 1, &wanted);
    if (actual.dtype == v1::DTYPE_BOOL && value == wanted) continue;
    errors.set_wrong_count(errors.wrong_count() + 1);
    if (errors.has_worst() && std::abs(value - wanted) <= errors.max_absolute()) continue;
    errors.set_max_absolute(std::abs(value - wanted));
    errors.mutable_worst()->set_index(i);
    errors.mutable_worst()->set_value(value);
    errors.mutable_worst()->set_expected(wanted);
  }
  if (errors.wrong_count() > 0) {
    errors.set_element_score(kInfinity);
    errors.set_score(kInfinity);
  }
  return errors;
}

}  // namespace probe
