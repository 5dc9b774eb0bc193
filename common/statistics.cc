#include "common/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/dtype.h"

// Highway includes this file once for each instruction set.
// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/statistics.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace probe::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Adds as many whole vectors as fit and returns how many elements that was. Adds nothing, and
// returns 0, if it meets a NaN or an infinity.
template <typename T>
size_t AddFinite(const T* elements, size_t count, Statistics& into) {
#if HWY_HAVE_FLOAT64 && HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<float> narrow;
  const hn::Repartition<double, decltype(narrow)> wide;
  const size_t lanes = hn::Lanes(narrow);
  auto min = hn::Inf(narrow);
  auto max = hn::Neg(min);
  auto sum0 = hn::Zero(wide), sum1 = sum0, squares0 = sum0, squares1 = sum0;
  size_t done = 0;
  for (; done + lanes <= count; done += lanes) {
    hn::Vec<decltype(narrow)> x;
    if constexpr (std::is_same_v<T, float>) {
      x = hn::LoadU(narrow, elements + done);
    } else {
      x = hn::PromoteTo(narrow, hn::LoadU(hn::Rebind<T, decltype(narrow)>(), elements + done));
    }
    min = hn::Min(min, x);
    max = hn::Max(max, x);
    const auto low = hn::PromoteLowerTo(wide, x);
    const auto high = hn::PromoteUpperTo(wide, x);
    sum0 = hn::Add(sum0, low);
    sum1 = hn::Add(sum1, high);
    squares0 = hn::MulAdd(low, low, squares0);
    squares1 = hn::MulAdd(high, high, squares1);
  }
  // Squares of finite floats cannot overflow a double, so their sum gives any other value away.
  const double squares = hn::ReduceSum(wide, hn::Add(squares0, squares1));
  if (!std::isfinite(squares)) return 0;
  into.min = std::min<double>(into.min, hn::ReduceMin(narrow, min));
  into.max = std::max<double>(into.max, hn::ReduceMax(narrow, max));
  into.sum += hn::ReduceSum(wide, hn::Add(sum0, sum1));
  into.sum_of_squares += squares;
  return done;
#else
  (void)elements, (void)count, (void)into;
  return 0;
#endif
}

size_t AddVectors(v1::DType dtype, const void* elements, size_t count, Statistics& into) {
  if (dtype == v1::DTYPE_FLOAT32) {
    return AddFinite(static_cast<const float*>(elements), count, into);
  }
  if (dtype == v1::DTYPE_BFLOAT16) {
    return AddFinite(static_cast<const hwy::bfloat16_t*>(elements), count, into);
  }
  // Without hardware conversion Highway reads a float16 infinity as a large number.
  if (dtype == v1::DTYPE_FLOAT16 && (HWY_TARGET <= HWY_AVX2 || HWY_ARCH_ARM_A64)) {
    return AddFinite(static_cast<const hwy::float16_t*>(elements), count, into);
  }
  return 0;
}

}  // namespace probe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace probe {

HWY_EXPORT(AddVectors);

namespace {

// Small enough that a block with a NaN is still in cache when it is read again.
constexpr int64_t kBlock = 2048;

void AddOneByOne(v1::DType dtype, const char* elements, int64_t count, Statistics& into) {
  std::array<double, 2 * kBlock> values;
  Decode(dtype, elements, count, values.data());
  const bool complex = Info(dtype).parts() == 2;
  for (int64_t i = 0; i < count; ++i) {
    into.Add(complex ? std::hypot(values[2 * i], values[2 * i + 1]) : values[i]);
  }
}

}  // namespace

void Statistics::Add(double value) {
  if (std::isfinite(value)) {
    min = std::min(min, value);
    max = std::max(max, value);
    sum += value;
    sum_of_squares += value * value;
  } else {
    ++(std::isnan(value) ? nan_count
       : value > 0       ? positive_infinity_count
                         : negative_infinity_count);
  }
}

void Statistics::Add(const Statistics& other) {
  min = std::min(min, other.min);
  max = std::max(max, other.max);
  sum += other.sum;
  sum_of_squares += other.sum_of_squares;
  nan_count += other.nan_count;
  positive_infinity_count += other.positive_infinity_count;
  negative_infinity_count += other.negative_infinity_count;
}

void Statistics::Add(v1::DType dtype, const void* elements, int64_t count) {
  const int size = Info(dtype).size;
  for (int64_t first = 0; first < count; first += kBlock) {
    const char* block = static_cast<const char*>(elements) + first * size;
    const int64_t length = std::min(kBlock, count - first);
    const int64_t done = HWY_DYNAMIC_DISPATCH(AddVectors)(dtype, block, length, *this);
    if (done < length) AddOneByOne(dtype, block + done * size, length - done, *this);
  }
}

void Statistics::Add(v1::DType dtype, const void* base, const Layout& layout) {
  const int64_t count = layout.ElementCount();
  if (layout.IsDense()) return Add(dtype, base, count);
  alignas(64) std::array<char, kBlock * 16> block;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t length = std::min(kBlock, count - first);
    Gather(base, Info(dtype).size, layout, first, length, block.data());
    Add(dtype, block.data(), length);
  }
}

}  // namespace probe
#endif
