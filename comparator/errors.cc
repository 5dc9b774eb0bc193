#include "comparator/errors.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "common/dtype.h"
#include "comparator/blocks.h"

namespace probe {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// In unit roundoffs of the output's type. Correct rounding takes up to one, so it scores at most
// 1/3.
constexpr double kRounding = 3;
// What errors may come to on average, as against one at a time. Truncating instead of rounding
// leaves 0.18 roundoffs beyond the half step that is forgiven.
constexpr double kTypicalRounding = 0.125;
constexpr double kTypicalNoise = 0.25;
// The root mean square may be this many times the mean.
constexpr double kOverallLimit = 2;
// Averages over n numbers are held to 1 + kFewNumbers / sqrt(n) times their limit, so that for a
// handful of numbers the test of each element decides.
constexpr double kFewNumbers = 24;

// An allowance and a type, as plain numbers for the loop.
struct Rule {
  Rule(v1::DType dtype, const Allowance& allowance)
      : type(Info(dtype)),
        roundoff(type.unit_roundoff()),
        min_normal(type.min_normal()),
        // Hardware may flush subnormals to zero, but not in the types where they matter.
        floor(type.min_exponent < -100 ? 2 * min_normal : kRounding * roundoff * min_normal),
        relative(allowance.relative),
        atol(allowance.atol),
        rtol(allowance.rtol) {}

  Bounds At(double expected, double own_noise) const {
    const double size = std::abs(expected);
    const double noise = relative * size + own_noise;
    const double slack = atol + rtol * size;
    const double half_step = roundoff * std::max(Binade(expected), min_normal);
    return {slack + kRounding * roundoff * size + floor + noise, slack + half_step,
            kTypicalRounding * roundoff * size + floor + kTypicalNoise * noise};
  }

  double Slack(double expected) const { return atol + rtol * std::abs(expected); }

  const DTypeInfo& type;
  double roundoff, min_normal, floor, relative, atol, rtol;
};

struct Sums {
  double max_score = 0, max_error = 0, wrong = 0;
  double error_squares = 0, expected_squares = 0;
  double excess = 0, outward_excess = 0, excess_squares = 0;

  void Add(const Sums& other) {
    max_score = std::max(max_score, other.max_score);
    max_error = std::max(max_error, other.max_error);
    wrong += other.wrong;
    error_squares += other.error_squares;
    expected_squares += other.expected_squares;
    excess += other.excess;
    outward_excess += other.outward_excess;
    excess_squares += other.excess_squares;
  }
};

// Sets `regular` to whether every number was finite and in range; if not, the sums mean nothing.
PROBE_VECTORISED Sums SumBlock(const Rule& shared, const double* actual, const double* expected,
                               const double* noise, int64_t count, bool& regular) {
  const Rule rule = shared;
  const double max = rule.type.max;
  Sums s{};
  Maximum max_score{}, max_error{};
  int64_t irregular = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double r = expected[i];
    const double difference = actual[i] - r;
    const double error = std::abs(difference);
    const Bounds bounds = rule.At(r, noise[i]);
    const double slack = rule.Slack(r);
    const double score = (error - slack) / std::max(bounds.allowed - slack, rule.floor);
    const double beyond = error - bounds.forgiven;
    const double excess = std::copysign(beyond > 0 ? beyond : 0, difference) / bounds.typical;
    irregular += (std::abs(r) <= max ? 0 : 1) + (std::abs(actual[i]) <= max ? 0 : 1);
    max_score.Add(score);
    max_error.Add(error);
    {
      PROBE_ANY_ORDER
      s.wrong += score > 1 ? 1 : 0;
      s.error_squares += error * error;
      s.expected_squares += r * r;
      s.excess += excess;
      s.outward_excess += r < 0 ? -excess : excess;
      s.excess_squares += excess * excess;
    }
  }
  regular = irregular == 0;
  s.max_score = max_score.value();
  s.max_error = max_error.value();
  return s;
}

class Meter {
 public:
  Meter(const Elements& actual, const double* expected, const Allowance& allowance, uint8_t* wrong)
      : rule_(actual.dtype, allowance), allowance_(allowance), expected_(expected), wrong_(wrong) {}

  void AddBlock(int64_t first, const double* actual, int64_t count) {
    bool regular = false;
    const Sums sums = SumBlock(rule_, actual, expected_ + first, Noise(first), count, regular);
    const bool plain = regular && (!allowance_.exact || sums.max_error == 0);
    if (plain && wrong_ == nullptr) {
      // Which number was the worst is looked for at the end, in one block only.
      if (sums.max_score > sums_.max_score) {
        suspects_.assign(actual, actual + count);
        first_suspect_ = first;
      }
      return sums_.Add(sums);
    }
    for (int64_t i = 0; i < count; ++i) {
      const Sums one = Judge(first + i, actual[i]);
      if (wrong_ != nullptr) wrong_[first + i] = one.wrong > 0 ? 1 : 0;
      if (one.max_score > sums_.max_score) {
        suspects_.assign(1, actual[i]);
        first_suspect_ = first + i;
      }
      sums_.Add(one);
    }
  }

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
    double worst = 0;
    for (size_t i = 0; i < suspects_.size(); ++i) {
      const int64_t index = first_suspect_ + static_cast<int64_t>(i);
      const double score = Judge(index, suspects_[i]).max_score;
      if (score <= worst) continue;
      worst = score;
      v1::Errors::Element& element = *errors.mutable_worst();
      element.set_index(index / rule_.type.parts());
      element.set_value(suspects_[i]);
      element.set_expected(expected_[index]);
      const bool bounded = !allowance_.exact && std::isfinite(expected_[index]);
      element.set_allowed(bounded ? rule_.At(expected_[index], *Noise(index)).allowed : 0);
    }
    return errors;
  }

 private:
  const double* Noise(int64_t first) const {
    static constexpr std::array<double, 1024> kNone{};
    return allowance_.noise == nullptr ? kNone.data() : allowance_.noise + first;
  }

  // Whether a pair of which one is not finite, or beyond the type's range, is as it should be.
  bool IrregularButRight(double d, double r, double allowed) const {
    const DTypeInfo& type = rule_.type;
    if (d == r || (std::isnan(d) && std::isnan(r))) return true;
    if (std::isnan(r)) return std::isinf(d) && allowance_.any_non_finite;
    const bool overflows = std::isinf(r) || std::abs(r) + allowed > type.max;
    if (!overflows) return false;
    if (std::isnan(d)) return allowance_.any_non_finite || !type.has_infinity;
    // The 8-bit types may saturate.
    return (d < 0) == (r < 0) && (std::isinf(d) || (type.size == 1 && std::abs(d) == type.max));
  }

  Sums Judge(int64_t index, double d) {
    const double r = expected_[index];
    const double allowed = allowance_.exact ? 0 : rule_.At(r, *Noise(index)).allowed;
    const double rounded = RoundTo(rule_.type, r);
    const Sums wrong{.max_score = kInfinity, .wrong = 1};
    if (!std::isfinite(d) || !std::isfinite(rounded)) {
      if (IrregularButRight(d, r, allowed) || (std::isfinite(r) && std::abs(d - r) <= allowed))
        return {};
      ++(std::isfinite(d) ? lost_ : made_);
      return wrong;
    }
    bool regular = false;
    Sums sums = SumBlock(rule_, &d, &r, Noise(index), 1, regular);
    if (!allowance_.exact) return sums;
    // A value that must be rounded may go by way of float32, and so miss a near tie.
    const bool right =
        d == rounded || (rounded != r && std::abs(d - r) <= Ulp(rule_.type, r) * 0.5001);
    return {right ? 0 : kInfinity, sums.max_error, right ? 0.0 : 1.0, sums.error_squares,
            sums.expected_squares};
  }

  const Rule rule_;
  const Allowance& allowance_;
  const double* const expected_;
  uint8_t* const wrong_;
  Sums sums_;
  uint64_t made_ = 0;
  uint64_t lost_ = 0;
  std::vector<double> suspects_;
  int64_t first_suspect_ = 0;
};

}  // namespace

Bounds BoundsAt(v1::DType dtype, const Allowance& allowance, double expected, int64_t index) {
  const Rule rule(dtype, allowance);
  if (!std::isfinite(expected)) return {0, 0, 1};
  if (!allowance.exact) {
    return rule.At(expected, allowance.noise == nullptr ? 0 : allowance.noise[index]);
  }
  const double allowed =
      RoundTo(rule.type, expected) == expected ? 0 : Ulp(rule.type, expected) * 0.5001;
  return {allowed, allowed, kInfinity};
}

v1::Errors Measure(const Elements& actual, const double* expected, const Allowance& allowance,
                   uint8_t* wrong) {
  Meter meter(actual, expected, allowance, wrong);
  ForEachBlock(actual, [&](int64_t first, const double* values, int64_t count) {
    meter.AddBlock(first, values, count);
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
