#include "common/base/counts.h"

#include <algorithm>

// clang-format off
#define HWY_DISABLED_TARGETS HWY_SCALAR
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/base/counts.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace probe::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Integers = hn::RebindToSigned<Floats>;
using FloatVector = hn::Vec<Floats>;

// Keeps every count within 32 bits.
constexpr int64_t kStretch = int64_t{1} << 24;

// Up to a vector of the `left` elements that remain, and then NaNs, which no count includes.
HWY_INLINE FloatVector Load(const float* at, int64_t left) {
  constexpr int64_t kAhead = 1024;
  const Floats d;
  __builtin_prefetch(at + kAhead);
  return HWY_LIKELY(left >= static_cast<int64_t>(hn::Lanes(d)))
             ? hn::LoadU(d, at)
             : hn::LoadNOr(hn::NaN(d), d, at, left);
}

HWY_INLINE hn::Vec<Integers> MinusOneWhere(hn::Mask<Floats> mask) {
  return hn::BitCast(Integers(), hn::VecFromMask(Floats(), mask));
}

HWY_INLINE hn::Vec<Integers> Sign(FloatVector x) {
  const FloatVector zero = hn::Zero(Floats());
  return hn::Sub(MinusOneWhere(hn::Lt(x, zero)), MinusOneWhere(hn::Gt(x, zero)));
}

// The sum of `terms(at)` over the vectors of `count` elements.
template <typename Terms>
HWY_INLINE int64_t Sum(int64_t count, Terms terms) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Floats()));
  int64_t total = 0;
  for (int64_t first = 0; first < count; first += kStretch) {
    auto sum = hn::Zero(Integers());
    for (int64_t at = first, end = std::min(count, first + kStretch); at < end; at += lanes) {
      sum = hn::Add(sum, terms(at));
    }
    total += hn::ReduceSum(Integers(), sum);
  }
  return total;
}

// kAdamBins stands for none.
HWY_INLINE hn::Vec<Integers> Bin(FloatVector x) {
  const Floats d;
  const FloatVector half = hn::Set(d, kAdamBins / 2.0F);
  const FloatVector bin = hn::Min(hn::MulAdd(x, half, half), hn::Set(d, kAdamBins - 1));
  const auto inside = hn::Le(hn::Abs(x), hn::Set(d, kAdamReach));
  return hn::ConvertInRangeTo(Integers(), hn::IfThenElse(inside, bin, hn::Set(d, kAdamBins)));
}

}  // namespace

int64_t CountSmallerHere(const float* x, int64_t count, float limit) {
  return -Sum(count, [&](int64_t at) HWY_ATTR {
    return MinusOneWhere(hn::Lt(hn::Abs(Load(x + at, count - at)), hn::Set(Floats(), limit)));
  });
}

int64_t SignAgreementHere(const float* a, const float* b, int64_t count) {
  return Sum(count, [&](int64_t at) HWY_ATTR {
    return hn::Mul(Sign(Load(a + at, count - at)), Sign(Load(b + at, count - at)));
  });
}

void CountAdamHere(const float* m, const float* v, int64_t count, float m_scale, float v_scale,
                   float epsilon, AdamHistograms& into) {
  constexpr int kSide = 32, kTables = 4, kLag = 64;
  const Floats d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  // One increment counts both bins of an element. Neighbours mostly have the same ones, and take
  // turns among the tables so as not to wait for each other.
  std::array<std::array<uint32_t, kTables>, size_t{kSide} * kSide> pairs{};
  // A cell is counted some vectors after it is made, so that counting and dividing overlap.
  HWY_ALIGN std::array<int32_t, kLag> cells;
  cells.fill(kAdamBins * kSide + kAdamBins);
  for (int64_t at = 0; at < count; at += lanes) {
    int32_t* const turn = cells.data() + at % kLag;
    for (int i = 0; i < lanes; ++i) ++pairs[turn[i]][i % kTables];
    const FloatVector mean = hn::Mul(Load(m + at, count - at), hn::Set(d, m_scale));
    const FloatVector root = hn::Sqrt(hn::Mul(Load(v + at, count - at), hn::Set(d, v_scale)));
    const auto update = Bin(hn::Div(mean, hn::Add(root, hn::Set(d, epsilon))));
    hn::Store(hn::Add(hn::ShiftLeft<5>(update), Bin(hn::Div(mean, root))), Integers(), turn);
  }
  for (const int32_t cell : cells) ++pairs[cell][0];
  for (int update = 0; update <= kAdamBins; ++update) {
    for (int ratio = 0; ratio <= kAdamBins; ++ratio) {
      uint64_t both = 0;
      for (const uint32_t part : pairs[update * kSide + ratio]) both += part;
      if (update < kAdamBins) into.update[update] += both;
      if (ratio < kAdamBins) into.ratio[ratio] += both;
    }
  }
}

}  // namespace probe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace probe {

HWY_EXPORT(CountSmallerHere);
HWY_EXPORT(SignAgreementHere);
HWY_EXPORT(CountAdamHere);

int64_t CountSmaller(const float* x, int64_t count, float limit) {
  return HWY_DYNAMIC_DISPATCH(CountSmallerHere)(x, count, limit);
}

int64_t SignAgreement(const float* a, const float* b, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(SignAgreementHere)(a, b, count);
}

AdamHistograms CountAdam(const float* m, const float* v, int64_t count, float m_scale,
                         float v_scale, float epsilon) {
  constexpr int64_t kMost = int64_t{1} << 31;  // Of the kernel's 32-bit counts.
  AdamHistograms histograms;
  for (int64_t first = 0; first < count; first += kMost) {
    HWY_DYNAMIC_DISPATCH(CountAdamHere)(m + first, v + first, std::min(kMost, count - first),
                                        m_scale, v_scale, epsilon, histograms);
  }
  return histograms;
}

}  // namespace probe
#endif
