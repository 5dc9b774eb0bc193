#include "comparator/errors.h"

#include <bit>
#include <cmath>

#include "common/dtype.h"
#include "comparator/policy.h"
#include "comparator/standard_metrics.h"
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

TEST(MeasureTest, FindsOneWrongElementAnywhereAndTheFastPathAgreesWithTheSlow) {
  const std::vector<double> expected = Normals(1500);
  for (const size_t at : {0, 511, 512, 1499}) {
    std::vector<float> actual(expected.begin(), expected.end());
    actual[at] *= 1.0001F;
    const v1::Errors fast = MeasureFloats(actual, expected);
    std::vector<uint8_t> wrong(actual.size());
    const v1::Errors slow = Measure({v1::DTYPE_FLOAT32, actual.data(), 1500}, expected.data(),
                                    kFloat32Kernel, wrong.data());
    EXPECT_EQ(std::tuple(fast.wrong_count(), fast.worst().index(), wrong[at]),
              std::tuple(1, at, 1));
    EXPECT_DOUBLE_EQ(fast.element_score(), slow.element_score());
    EXPECT_NEAR(fast.overall_score(), slow.overall_score(), 1e-9);
  }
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
