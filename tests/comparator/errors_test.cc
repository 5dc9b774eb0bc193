#include "comparator/rules/errors.h"

#include <bit>
#include <cmath>

#include <hwy/targets.h>

#include "common/record/dtype.h"
#include "comparator/rules/error_sums.h"
#include "comparator/rules/policy.h"
#include "comparator/rules/standard_metrics.h"
#include "tests/support.h"

namespace probe {
namespace {

constexpr Allowance kFloat32Kernel{.relative = 24 * 0x1p-24};

std::vector<double> Normals(size_t count) {
  std::mt19937 random = SeededRandom();
  std::vector<double> values(count);
  for (double& x : values) x = std::normal_distribution()(random);
  return values;
}

v1::Errors MeasureFloats(const std::vector<float>& actual, const std::vector<double>& expected,
                         const Allowance& allowance = kFloat32Kernel) {
  return Measure({v1::DTYPE_FLOAT32, actual.data(), std::ssize(actual)}, expected.data(),
                 allowance);
}

template <typename Narrow>
v1::Errors MeasureBFloat16(const std::vector<double>& expected, Narrow narrow) {
  std::vector<uint16_t> bits;
  bits.reserve(expected.size());
  for (const double x : expected)
    bits.push_back(std::bit_cast<uint32_t>(static_cast<float>(narrow(x))) >> 16);
  return Measure({v1::DTYPE_BFLOAT16, bits.data(), std::ssize(bits)}, expected.data(),
                 kFloat32Kernel);
}

TEST(MeasureTest, CorrectRoundingPassesEvenWhenEveryElementLeansOneWay) {
  const auto round = [](double x) { return RoundTo(Info(v1::DTYPE_BFLOAT16), x); };
  EXPECT_LE(MeasureBFloat16(Normals(10'000), round).score(), 1.0 / 3);
  EXPECT_LE(MeasureBFloat16(std::vector(10'000, 1.0039), round).score(), 1.0 / 3);
}

TEST(MeasureTest, TruncationFailsByItsBiasThoughNoElementDoes) {
  const v1::Errors errors = MeasureBFloat16(Normals(100'000), [](double x) { return x; });
  EXPECT_EQ(errors.wrong_count(), 0);
  EXPECT_GT(errors.bias_score(), 1);
}

TEST(MeasureTest, FindsOneWrongElementAnywhere) {
  const std::vector<double> expected = Normals(1500);
  for (const size_t at : {0, 1023, 1024, 1499}) {
    std::vector<float> actual(expected.begin(), expected.end());
    actual[at] *= 1.0001F;
    std::vector<uint8_t> wrong(actual.size());
    const v1::Errors errors = Measure({v1::DTYPE_FLOAT32, actual.data(), 1500}, expected.data(),
                                      kFloat32Kernel, wrong.data());
    EXPECT_EQ(std::tuple(errors.wrong_count(), errors.worst().index(), wrong[at]),
              std::tuple(1, at, 1));
  }
}

// Outputs of every floating type, with errors of every size, and NaN and infinity right and wrong.
struct RandomOutput {
  RandomOutput(std::mt19937& random, v1::DType type)
      : dtype(type), bytes(random() % 1500 * Info(type).size) {
    const DTypeInfo& info = Info(dtype);
    for (uint8_t& byte : bytes) byte = random() & (info.size == 8 ? 0x3f : 0xff);
    // An 8-bit type may saturate where the reference is infinite, which is another test's matter.
    if (info.size == 1) std::ranges::replace(bytes, 0xfb, 0);
    values.resize(bytes.size() / info.size);
    Decode(dtype, bytes.data(), std::ssize(values), values.data());
    for (const double x : values) {
      const double off =
          std::ldexp(std::normal_distribution()(random), static_cast<int>(random() % 8) - 3);
      expected.push_back(random() % 50 == 0 ? std::array{NAN, -INFINITY, 1.0F}[random() % 3]
                         : std::abs(x) > info.max / 2
                             ? x
                             : x * (1 + std::tanh(off * info.unit_roundoff()) / 2));
      noise.push_back(random() % 2 == 0 ? 0 : std::abs(x) * info.unit_roundoff());
    }
  }
  Elements elements() const { return {dtype, bytes.data(), std::ssize(values)}; }
  bool Finite(size_t i) const { return std::isfinite(values[i]) && std::isfinite(expected[i]); }

  v1::DType dtype;
  std::vector<uint8_t> bytes;
  std::vector<double> values, expected, noise;
};

void OnEveryInstructionSet(const std::function<void(const RandomOutput&)>& check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::mt19937 random = SeededRandom();
    for (int trial = 0; trial < 8; ++trial) {
      for (const v1::DType dtype : {v1::DTYPE_FLOAT64, v1::DTYPE_FLOAT32, v1::DTYPE_BFLOAT16,
                                    v1::DTYPE_FLOAT16, v1::DTYPE_FLOAT8_E5M2}) {
        SCOPED_TRACE(testing::Message() << hwy::TargetName(target) << " " << Info(dtype).name);
        check(RandomOutput(random, dtype));
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(MeasureTest, EveryInstructionSetAgreesWithTheBoundsOfEachElement) {
  OnEveryInstructionSet([](const RandomOutput& output) {
    for (const bool exact : {false, true}) {
      const Allowance allowance{.relative = 0x1p-60, .noise = output.noise.data(), .exact = exact};
      std::vector<uint8_t> wrong(output.values.size()), plain_wrong;
      const v1::Errors fast =
          Measure(output.elements(), output.expected.data(), allowance, wrong.data());
      double max_error = 0, excess_squares = 0;
      for (size_t i = 0; i < wrong.size(); ++i) {
        const double d = output.values[i], r = output.expected[i], error = std::abs(d - r);
        const Bounds bounds = BoundsAt(output.dtype, allowance, r, static_cast<int64_t>(i));
        plain_wrong.push_back(
            !(d == r || (std::isnan(d) && std::isnan(r)) || error <= bounds.allowed));
        if (!output.Finite(i)) continue;
        max_error = std::max(max_error, error);
        excess_squares += std::pow(std::max(error - bounds.forgiven, 0.0) / bounds.typical, 2);
      }
      const double n = std::max<double>(wrong.size(), 1);
      const double overall = std::sqrt(excess_squares / n) / 2 / (1 + 24 / std::sqrt(n));
      ASSERT_EQ(wrong, plain_wrong);
      ASSERT_EQ(fast.wrong_count(), std::ranges::count(wrong, 1));
      ASSERT_EQ(fast.max_absolute(), max_error);
      ASSERT_NEAR(fast.overall_score(), overall, 1e-9 * overall);
    }
  });
}

TEST(StandardMetricsTest, EveryInstructionSetAgreesWithOneElementAtATime) {
  OnEveryInstructionSet([](const RandomOutput& output) {
    const DTypeInfo& type = Info(output.dtype);
    const StandardLimits& limits = LimitsFor(output.dtype);
    double unequal = 0, within = 0, balance = 0, max_ulp = 0, relative_sum = 0, normal = 0;
    for (size_t i = 0; i < output.values.size(); ++i) {
      const double d = output.values[i], b = output.expected[i];
      if (!output.Finite(i)) {
        ++(d == b || (std::isnan(d) && std::isnan(b)) ? within : unequal);
        continue;
      }
      const double ulps = std::abs(d - b) / Ulp(type, b);
      const double relative = std::abs(d - b) / (std::abs(b) + limits.epsilon);
      unequal += ulps > 0.5;
      within += ulps <= 0.5 || relative < 1e-3;
      balance += ulps <= 0.5 ? 0 : d > b ? 1 : -1;
      max_ulp = std::max(max_ulp, ulps);
      normal += std::abs(b) > limits.small;
      relative_sum += std::abs(b) > limits.small ? relative : 0;
    }
    const auto n = static_cast<double>(output.values.size());
    const v1::StandardMetrics m = MeasureStandards(output.elements(), output.expected.data());
    ASSERT_EQ(std::tuple(m.error_rate(), m.within_thousandth(), m.error_balance(), m.max_ulp()),
              std::tuple(unequal / n, within / n, std::abs(balance) / n, max_ulp));
    ASSERT_NEAR(m.mean_relative() * normal, relative_sum, 1e-9 * relative_sum);
  });
}

TEST(PairSumsTest, EveryInstructionSetAgreesWithOneElementAtATime) {
  OnEveryInstructionSet([](const RandomOutput& output) {
    PairSums plain, fast;
    for (size_t i = 0; i < output.values.size(); ++i) {
      const double n = output.values[i], b = output.expected[i], error = std::abs(n - b);
      if (!output.Finite(i)) {
        plain.non_finite_differ |= n != b && !(std::isnan(n) && std::isnan(b));
        continue;
      }
      const double relative = error / (b == 0 ? PairSums::kEpsilon : std::abs(b));
      plain.dot += n * b;
      plain.tested_squares += n * n;
      plain.reference_squares += b * b;
      plain.error_squares += error * error;
      plain.reference_sum += b;
      plain.peak = std::max({plain.peak, std::abs(n), std::abs(b)});
      plain.max_error = std::max(plain.max_error, error);
      plain.max_relative = std::max(plain.max_relative, relative);
      plain.beyond_thousandth += relative >= 0.001;
      plain.beyond_five_thousandths += relative >= 0.005;
    }
    const int64_t count = std::ssize(output.values), half = count / 2;
    AddPairSums(output.values.data(), output.expected.data(), half, fast);
    AddPairSums(output.values.data() + half, output.expected.data() + half, count - half, fast);
    const auto exact = [](const PairSums& s) {
      return std::tuple(s.peak, s.max_error, s.max_relative, s.beyond_thousandth,
                        s.beyond_five_thousandths, s.non_finite_differ);
    };
    ASSERT_EQ(exact(fast), exact(plain));
    ASSERT_NEAR(fast.reference_sum, plain.reference_sum, 1e-9 * plain.peak);
    for (const auto sum : {&PairSums::dot, &PairSums::tested_squares, &PairSums::reference_squares,
                           &PairSums::error_squares}) {
      ASSERT_NEAR(fast.*sum, plain.*sum, 1e-9 * std::abs(plain.*sum));
    }
  });
}

TEST(MeasureTest, NonFiniteValuesMustMatch) {
  EXPECT_EQ(
      MeasureFloats({NAN, INFINITY, -INFINITY, 0}, {NAN, INFINITY, -1e39, 1e-45}).wrong_count(), 0);
  const v1::Errors errors =
      MeasureFloats({NAN, INFINITY, 0, 0, 3e38F}, {1, -INFINITY, NAN, INFINITY, 1e39});
  EXPECT_EQ(std::tuple(errors.non_finite_made(), errors.non_finite_lost()), std::tuple(2, 3));
  EXPECT_EQ(errors.score(), INFINITY);
  EXPECT_EQ(MeasureFloats({0}, {INFINITY}, {.rtol = 0.1}).non_finite_lost(), 1);
}

TEST(MeasureTest, ExactMeansTheNearestNumberAndNoOther) {
  EXPECT_EQ(MeasureFloats({0.1F, 1}, {0.1, 1}, {.exact = true}).score(), 0);
  EXPECT_EQ(MeasureFloats({std::nextafter(1.0F, 0.0F)}, {1}, {.exact = true}).score(), INFINITY);
}

TEST(StandardMetricsTest, FollowTheirFormulas) {
  const std::vector<float> actual = {1.5F, 2, 0, 4};
  const std::vector<double> expected = {1, 2, 0x1p-21, 4};
  const v1::StandardMetrics m =
      MeasureStandards({v1::DTYPE_FLOAT32, actual.data(), 4}, expected.data());
  EXPECT_NEAR(m.cosine(), 21.5 / std::sqrt(22.25 * 21), 1e-9);
  EXPECT_EQ(std::tuple(m.max_absolute(), m.within_thousandth(), m.error_rate(), m.error_balance()),
            std::tuple(0.5, 0.5, 0.5, 0));
  EXPECT_NEAR(m.rmse(), std::sqrt(0.25 / 4 * (4 / (3 + 1e-4) + 1e-4)), 1e-12);
  EXPECT_NEAR(m.mean_relative(), 0.5 / 3, 1e-12);
  EXPECT_EQ(std::tuple(m.small_value_errors(), m.max_ulp(), m.ulp_errors()),
            std::tuple(1, 0x1p23, 0.5));
}

TEST(PolicyTest, LaterRulesOverrideOnlyWhatTheySet) {
  const auto policy = FromText<v1::Policy>(
      R"(rules { rtol: 1 atol: 2 } rules { op: "mm" atol: 3 fail_above: 8 } rules { op: "bmm" rtol: 9 })");
  const v1::Policy::Rule rule =
      RuleFor(policy, FromText<v1::Call>(R"(op { name { text: "aten::mm.out" } })"));
  EXPECT_EQ(std::tuple(rule.rtol(), rule.atol(), rule.warn_above()), std::tuple(1, 3, 4));
  EXPECT_EQ(OutcomeFor(5, rule), v1::OUTCOME_WARN);
  EXPECT_EQ(OutcomeFor(NAN, rule), v1::OUTCOME_FAIL);
}

}  // namespace
}  // namespace probe
