#include "comparator/rules/error_sums.h"

#include <cfloat>

// Highway includes this file once for each instruction set.
// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "comparator/rules/error_sums.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace probe::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

// Capped, so that vectors have a size and operators.
using Doubles = hn::CappedTag<double, 8>;
using Vector = hn::Vec<Doubles>;
using Mask = hn::Mask<Doubles>;
constexpr Doubles d;

HWY_INLINE Vector All(double x) { return hn::Set(d, x); }

// Zeros, which add nothing to any sum, follow the last number.
HWY_INLINE Vector LoadAt(const double* numbers, size_t at, size_t count) {
  __builtin_prefetch(numbers + at + 256);
  return at + hn::Lanes(d) <= count ? hn::LoadU(d, numbers + at)
                                    : hn::LoadN(d, numbers + at, count - at);
}

// Passes over a NaN in `x`.
HWY_INLINE void Raise(Vector& greatest, Vector x) {
  greatest = hn::IfThenElse(hn::Gt(x, greatest), x, greatest);
}

HWY_INLINE int64_t Count(Mask mask) { return static_cast<int64_t>(hn::CountTrue(d, mask)); }

// For what is counted at every step; it stays in a vector.
struct Counter {
  using Tag = hn::RebindToSigned<Doubles>;
  HWY_INLINE Counter() : lanes(hn::Zero(Tag())) {}
  HWY_INLINE void Add(Mask mask) {
    lanes = hn::Sub(lanes, hn::BitCast(Tag(), hn::VecFromMask(d, mask)));
  }
  HWY_INLINE int64_t total() const { return hn::ReduceSum(Tag(), lanes); }
  hn::Vec<Tag> lanes;
};

// The greatest power of two that is not above |x|; 0 for a subnormal.
HWY_INLINE Vector Binade(Vector x) { return hn::And(x, hn::Inf(d)); }

HWY_INLINE Mask InRange(Vector a, Vector b, double max) {
  return hn::And(hn::Le(hn::Abs(a), All(max)), hn::Le(hn::Abs(b), All(max)));
}

HWY_INLINE Mask SameNonFinite(Vector a, Vector b) {
  return hn::Or(hn::And(hn::Eq(a, b), hn::IsInf(a)), hn::And(hn::IsNaN(a), hn::IsNaN(b)));
}

template <bool kExact>
HWY_INLINE ErrorSums SumErrorsOf(const ErrorRule rule, const double* actual, const double* expected,
                                 const double* noises, size_t count, double* scores) {
  const Vector zero = hn::Zero(d);
  Vector max_score = zero, max_error = zero, error_squares = zero, expected_squares = zero;
  Vector excesses = zero, outward = zero, excess_squares = zero;
  Counter wrong;
  int64_t undecided = 0;
  for (size_t at = 0; at < count; at += hn::Lanes(d)) {
    Vector value = LoadAt(actual, at, count), r = LoadAt(expected, at, count);
    Vector own_noise = kExact ? zero : LoadAt(noises, at, count);
    Mask plain = InRange(value, r, rule.max);
    if constexpr (kExact) {
      // Below a power of two the neighbours are closer.
      const Vector ulp = hn::Mul(All(2 * rule.roundoff), hn::Max(Binade(r), All(rule.min_normal)));
      const Vector scaled = hn::Mul(hn::Abs(hn::Sub(value, r)), All(1 / ErrorRule::kNearest));
      const Mask nearest = hn::And(hn::Le(scaled, ulp), hn::Ne(hn::Abs(r), Binade(r)));
      plain = hn::And(plain, hn::Or(nearest, hn::Eq(value, r)));
    }
    Vector marks = zero;
    if (!hn::AllTrue(d, plain)) {
      const Mask open = hn::Not(hn::Or(plain, SameNonFinite(value, r)));
      undecided += Count(open);
      marks = hn::IfThenElseZero(open, hn::NaN(d));
      value = hn::IfThenElseZero(plain, value);
      r = hn::IfThenElseZero(plain, r);
      own_noise = hn::IfThenElseZero(plain, own_noise);
    }
    const Vector difference = hn::Sub(value, r), error = hn::Abs(difference), size = hn::Abs(r);
    Raise(max_error, error);
    error_squares = hn::MulAdd(error, error, error_squares);
    expected_squares = hn::MulAdd(r, r, expected_squares);
    if constexpr (kExact) {
      hn::StoreU(marks, d, scores + at);
      continue;
    }
    const Vector floor = All(rule.floor);
    const Vector noise = hn::MulAdd(All(rule.relative), size, own_noise);
    const Vector unslack = hn::Sub(error, hn::MulAdd(All(rule.rtol), size, All(rule.atol)));
    const Vector allowed =
        hn::MulAdd(All(ErrorRule::kRounding * rule.roundoff), size, hn::Add(floor, noise));
    const Vector typical = hn::MulAdd(All(ErrorRule::kTypicalRounding * rule.roundoff), size,
                                      hn::MulAdd(All(ErrorRule::kTypicalNoise), noise, floor));
    Vector score = zero, beyond = zero;
    Raise(score, hn::Div(unslack, allowed));
    Raise(beyond,
          hn::NegMulAdd(All(rule.roundoff), hn::Max(Binade(r), All(rule.min_normal)), unslack));
    const Vector excess = hn::Div(hn::CopySignToAbs(beyond, difference), typical);
    hn::StoreU(hn::Or(score, marks), d, scores + at);
    Raise(max_score, score);
    wrong.Add(hn::Gt(score, All(1)));
    excesses = hn::Add(excesses, excess);
    outward = hn::Add(outward, hn::IfThenElse(hn::Lt(r, zero), hn::Neg(excess), excess));
    excess_squares = hn::MulAdd(excess, excess, excess_squares);
  }
  return {hn::ReduceMax(d, max_score),
          hn::ReduceMax(d, max_error),
          static_cast<double>(wrong.total()),
          hn::ReduceSum(d, error_squares),
          hn::ReduceSum(d, expected_squares),
          hn::ReduceSum(d, excesses),
          hn::ReduceSum(d, outward),
          hn::ReduceSum(d, excess_squares),
          undecided};
}

}  // namespace

ErrorSums SumErrorsHere(const ErrorRule& rule, const double* actual, const double* expected,
                        const double* noise, size_t count, double* scores) {
  return rule.exact ? SumErrorsOf<true>(rule, actual, expected, noise, count, scores)
                    : SumErrorsOf<false>(rule, actual, expected, noise, count, scores);
}

void AddStandardSumsHere(const DTypeInfo& type, double max, const StandardLimits& shared,
                         const double* actual, const double* expected, size_t count,
                         StandardSums& s) {
  const StandardLimits limits = shared;
  const double step = 2 * type.unit_roundoff(), min_normal = type.min_normal();
  const Vector zero = hn::Zero(d);
  Vector dot = zero, actual_squares = zero, expected_squares = zero, error_squares = zero;
  Vector normal_squares = zero, relative_sum = zero, ulp_sum = zero;
  Vector max_error = zero, max_relative = zero, max_ulp = zero, max_outlying = zero;
  Counter unequal, above, beyond2, beyond3, beyond4, normal, small_bad, relative_bad, ulp_bad,
      accumulative_bad;
  for (size_t at = 0; at < count; at += hn::Lanes(d)) {
    Vector value = LoadAt(actual, at, count), b = LoadAt(expected, at, count);
    if (const Mask plain = InRange(value, b, max); !hn::AllTrue(d, plain)) {
      const Mask same = SameNonFinite(value, b);
      s.matching += Count(same);
      s.undecided += Count(hn::Not(hn::Or(plain, same)));
      value = hn::IfThenElseZero(plain, value);
      b = hn::IfThenElseZero(plain, b);
    }
    const Vector size = hn::Abs(b), error = hn::Abs(hn::Sub(value, b));
    const Mask is_normal = hn::Gt(size, All(limits.small));
    dot = hn::MulAdd(value, b, dot);
    actual_squares = hn::MulAdd(value, value, actual_squares);
    expected_squares = hn::MulAdd(b, b, expected_squares);
    normal.Add(is_normal);
    if (hn::AllTrue(d, hn::Eq(error, zero))) continue;

    const Vector relative = hn::Div(error, hn::Add(size, All(limits.epsilon)));
    const Vector ulps = hn::Div(error, hn::Mul(All(step), hn::Max(Binade(b), All(min_normal))));
    const Vector normal_relative = hn::IfThenElseZero(is_normal, relative);
    error_squares = hn::MulAdd(error, error, error_squares);
    normal_squares = hn::MulAdd(hn::IfThenElseZero(is_normal, error), error, normal_squares);
    relative_sum = hn::Add(relative_sum, normal_relative);
    ulp_sum = hn::Add(ulp_sum, ulps);
    Raise(max_error, error);
    Raise(max_relative, normal_relative);
    Raise(max_ulp, ulps);

    const Mask missed = hn::Gt(ulps, All(0.5));
    Raise(max_outlying, hn::NegMulAdd(All(kOutlier), size, hn::IfThenElseZero(missed, error)));
    unequal.Add(missed);
    above.Add(hn::And(missed, hn::Gt(value, b)));
    beyond2.Add(hn::And(missed, hn::Ge(relative, All(1e-2))));
    beyond3.Add(hn::And(missed, hn::Ge(relative, All(1e-3))));
    beyond4.Add(hn::And(missed, hn::Ge(relative, All(1e-4))));
    small_bad.Add(hn::And(missed, hn::AndNot(is_normal, hn::Gt(error, All(limits.atol)))));
    relative_bad.Add(hn::And(missed, hn::Gt(normal_relative, All(limits.rtol))));
    ulp_bad.Add(hn::Gt(ulps, All(limits.ulp_limit)));
    accumulative_bad.Add(
        hn::And(missed, hn::Gt(hn::IfThenElse(hn::Le(size, All(1)), error, relative),
                               All(limits.accumulative_bound))));
  }
  s.dot += hn::ReduceSum(d, dot);
  s.actual_squares += hn::ReduceSum(d, actual_squares);
  s.expected_squares += hn::ReduceSum(d, expected_squares);
  s.error_squares += hn::ReduceSum(d, error_squares);
  s.normal_squares += hn::ReduceSum(d, normal_squares);
  s.relative_sum += hn::ReduceSum(d, relative_sum);
  s.ulp_sum += hn::ReduceSum(d, ulp_sum);
  s.max_error = std::max(s.max_error, hn::ReduceMax(d, max_error));
  s.max_relative = std::max(s.max_relative, hn::ReduceMax(d, max_relative));
  s.max_ulp = std::max(s.max_ulp, hn::ReduceMax(d, max_ulp));
  s.max_outlying = std::max(s.max_outlying, hn::ReduceMax(d, max_outlying));
  s.unequal += unequal.total();
  s.above += above.total();
  s.beyond2 += beyond2.total();
  s.beyond3 += beyond3.total();
  s.beyond4 += beyond4.total();
  s.normal += normal.total();
  s.small_bad += small_bad.total();
  s.relative_bad += relative_bad.total();
  s.ulp_bad += ulp_bad.total();
  s.accumulative_bad += accumulative_bad.total();
}

void AddPairSumsHere(const double* tested, const double* reference, size_t count, PairSums& s) {
  const Vector zero = hn::Zero(d);
  Vector dot = zero, tested_squares = zero, reference_squares = zero, error_squares = zero;
  Vector sum = zero, peak = zero, max_error = zero, max_relative = zero;
  Counter beyond_one, beyond_five;
  for (size_t at = 0; at < count; at += hn::Lanes(d)) {
    Vector value = LoadAt(tested, at, count), b = LoadAt(reference, at, count);
    if (const Mask finite = InRange(value, b, DBL_MAX); !hn::AllTrue(d, finite)) {
      s.non_finite_differ |= !hn::AllTrue(d, hn::Or(finite, SameNonFinite(value, b)));
      value = hn::IfThenElseZero(finite, value);
      b = hn::IfThenElseZero(finite, b);
    }
    const Vector size = hn::Abs(b), error = hn::Abs(hn::Sub(value, b));
    const Vector relative =
        hn::Div(error, hn::IfThenElse(hn::Eq(b, zero), All(PairSums::kEpsilon), size));
    dot = hn::MulAdd(value, b, dot);
    tested_squares = hn::MulAdd(value, value, tested_squares);
    reference_squares = hn::MulAdd(b, b, reference_squares);
    error_squares = hn::MulAdd(error, error, error_squares);
    sum = hn::Add(sum, b);
    peak = hn::Max(peak, hn::Max(hn::Abs(value), size));
    max_error = hn::Max(max_error, error);
    max_relative = hn::Max(max_relative, relative);
    beyond_one.Add(hn::Ge(relative, All(0.001)));
    beyond_five.Add(hn::Ge(relative, All(0.005)));
  }
  s.dot += hn::ReduceSum(d, dot);
  s.tested_squares += hn::ReduceSum(d, tested_squares);
  s.reference_squares += hn::ReduceSum(d, reference_squares);
  s.error_squares += hn::ReduceSum(d, error_squares);
  s.reference_sum += hn::ReduceSum(d, sum);
  s.peak = std::max(s.peak, hn::ReduceMax(d, peak));
  s.max_error = std::max(s.max_error, hn::ReduceMax(d, max_error));
  s.max_relative = std::max(s.max_relative, hn::ReduceMax(d, max_relative));
  s.beyond_thousandth += beyond_one.total();
  s.beyond_five_thousandths += beyond_five.total();
}

}  // namespace probe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace probe {

HWY_EXPORT(SumErrorsHere);
HWY_EXPORT(AddStandardSumsHere);
HWY_EXPORT(AddPairSumsHere);

ErrorSums SumErrors(const ErrorRule& rule, const double* actual, const double* expected,
                    const double* noise, int64_t count, Block& scores) {
  return HWY_DYNAMIC_DISPATCH(SumErrorsHere)(rule, actual, expected, noise, count, scores.data());
}

void AddStandardSums(const DTypeInfo& type, double max, const StandardLimits& limits,
                     const double* actual, const double* expected, int64_t count,
                     StandardSums& sums) {
  HWY_DYNAMIC_DISPATCH(AddStandardSumsHere)(type, max, limits, actual, expected, count, sums);
}

void AddPairSums(const double* tested, const double* reference, int64_t count, PairSums& sums) {
  HWY_DYNAMIC_DISPATCH(AddPairSumsHere)(tested, reference, count, sums);
}

}  // namespace probe
#endif
