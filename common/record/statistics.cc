#include "common/record/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/container/inlined_vector.h"
#include "common/record/dtype.h"

// Highway includes this file once for each instruction set. Its one-lane fallback is left out in
// favour of the portable one with 128 bits.
// clang-format off
#define HWY_DISABLED_TARGETS HWY_SCALAR
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/record/statistics.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace probe::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

// Capped, so that vectors have a size and can be members.
using Floats = hn::CappedTag<float, 16>;
using Doubles = hn::Repartition<double, Floats>;
using Words = hn::RebindToUnsigned<Floats>;
using FloatVector = hn::Vec<Floats>;

// Each source loads elements of one type as float32, which holds them all exactly.
template <typename T>
struct Source {
  using Stored = T;
  using Narrow = hn::Rebind<T, Floats>;

  HWY_INLINE FloatVector Widen(hn::Vec<Narrow> stored) const {
    if constexpr (std::is_same_v<T, float>) {
      return stored;
    } else if constexpr (std::is_integral_v<T>) {
      return hn::ConvertTo(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), stored));
    } else {
      return hn::PromoteTo(Floats(), stored);
    }
  }
};

struct BoolSource : Source<uint8_t> {
  HWY_INLINE FloatVector Widen(hn::Vec<Narrow> stored) const {
    return Source::Widen(hn::Min(stored, hn::Set(Narrow(), 1)));
  }
};

// For the 8-bit floats: `table` has the value of every bit pattern.
struct TableSource : Source<uint8_t> {
  HWY_INLINE FloatVector Widen(hn::Vec<Narrow> stored) const {
    return hn::GatherIndex(Floats(), table, hn::PromoteTo(hn::RebindToSigned<Floats>(), stored));
  }
  const float* table;
};

const float* ValueTable(v1::DType dtype) {
  static const auto tables = [] {
    std::array<std::array<float, 256>, v1::DType_ARRAYSIZE> all{};
    for (int type = 0; type < v1::DType_ARRAYSIZE; ++type) {
      for (int bits = 0; bits < 256 && Info(static_cast<v1::DType>(type)).size == 1; ++bits) {
        const auto stored = static_cast<uint8_t>(bits);
        double value = 0;
        Decode(static_cast<v1::DType>(type), &stored, 1, &value);
        all[type][bits] = static_cast<float>(value);
      }
    }
    return all;
  }();
  return tables[dtype].data();
}

// Two vectors' worth, in any order.
template <typename From>
HWY_INLINE void LoadPair(const From& source, const typename From::Stored* at, FloatVector& a,
                         FloatVector& b) {
  if constexpr (std::is_same_v<typename From::Stored, hwy::bfloat16_t>) {
    const auto pairs =
        hn::BitCast(Words(), hn::LoadU(hn::Repartition<hwy::bfloat16_t, Floats>(), at));
    a = hn::BitCast(Floats(), hn::ShiftLeft<16>(pairs));
    b = hn::BitCast(Floats(), hn::And(pairs, hn::Set(Words(), 0xffff0000)));
  } else {
    const typename From::Narrow narrow;
    a = source.Widen(hn::LoadU(narrow, at));
    b = source.Widen(hn::LoadU(narrow, at + hn::Lanes(narrow)));
  }
}

template <typename D>
HWY_INLINE void AddWide(D, hn::Vec<D> x, hn::Vec<Doubles>& sum, hn::Vec<Doubles>& squares) {
  if constexpr (std::is_same_v<hn::TFromD<D>, double>) {
    sum = hn::Add(sum, x);
    squares = hn::MulAdd(x, x, squares);
  } else {
    const auto low = hn::PromoteLowerTo(Doubles(), x), high = hn::PromoteUpperTo(Doubles(), x);
    sum = hn::Add(sum, hn::Add(low, high));
    squares = hn::Add(squares, hn::MulAdd(low, low, hn::Mul(high, high)));
  }
}

// Takes any values, and sums in float64. `load(at, n)` gives up to a vector of the elements from
// `at` on, and zeros beyond the first n. `count` is below 2^31.
template <typename D, typename Load>
HWY_INLINE void AddAny(D d, size_t count, Load load, Statistics& into) {
  const hn::RebindToSigned<D> counts;
  const size_t lanes = hn::Lanes(d);
  const auto infinity = hn::Inf(d), minus_infinity = hn::Neg(infinity);
  auto min = infinity, max = minus_infinity;
  auto sum = hn::Zero(Doubles()), squares = sum;
  auto finite_count = hn::Zero(counts), above = finite_count, below = finite_count;
  const auto tally = [&](auto& total, hn::Mask<D> mask) HWY_ATTR {
    total = hn::Sub(total, hn::BitCast(counts, hn::VecFromMask(d, mask)));
  };
  const auto add = [&](hn::Vec<D> x, hn::Mask<D> finite) HWY_ATTR {
    min = hn::Min(min, hn::IfThenElse(finite, x, infinity));
    max = hn::Max(max, hn::IfThenElse(finite, x, minus_infinity));
    AddWide(d, hn::IfThenElseZero(finite, x), sum, squares);
    tally(finite_count, finite);
    tally(above, hn::Eq(x, infinity));
    tally(below, hn::Eq(x, minus_infinity));
  };
  size_t done = 0;
  for (; done + lanes <= count; done += lanes) {
    const auto x = load(done, lanes);
    add(x, hn::Lt(hn::Abs(x), infinity));
  }
  if (done < count) {
    const auto x = load(done, count - done);
    add(x, hn::And(hn::Lt(hn::Abs(x), infinity), hn::FirstN(d, count - done)));
  }
  into.min = std::min<double>(into.min, hn::ReduceMin(d, min));
  into.max = std::max<double>(into.max, hn::ReduceMax(d, max));
  into.sum += hn::ReduceSum(Doubles(), sum);
  into.sum_of_squares += hn::ReduceSum(Doubles(), squares);
  if (const uint64_t others = count - hn::ReduceSum(counts, finite_count); others > 0) {
    const uint64_t positive = hn::ReduceSum(counts, above), negative = hn::ReduceSum(counts, below);
    into.positive_infinity_count += positive;
    into.negative_infinity_count += negative;
    into.nan_count += others - positive - negative;
  }
}

template <typename D>
HWY_INLINE hn::Vec<D> LoadUpTo(D d, const hn::TFromD<D>* at, size_t count) {
  return count == hn::Lanes(d) ? hn::LoadU(d, at) : hn::LoadN(d, at, count);
}

// Sums short runs in float32, and those sums in float64, for as long as that is safe: until it
// meets a NaN, an infinity, or squares beyond float32's range. `count` is a multiple of four
// vectors. Returns how many elements it added.
template <typename From>
HWY_INLINE size_t AddOrdinary(const From& source, const typename From::Stored* elements,
                              size_t count, Statistics& into) {
  constexpr size_t kRun = 16;  // Terms in a float32 sum.
  // Beside a sum this large, squares that underflow do not count.
  constexpr float kLeastSquares = 0x1p-90F;
  constexpr size_t kAhead = 8192 / sizeof *elements;
  const Floats d;
  const size_t lanes = hn::Lanes(d);
  const auto zero = hn::Zero(d);
  auto min = hn::Inf(d), max = hn::Neg(min);
  auto sum = hn::Zero(Doubles()), squares = sum;
  size_t done = 0;
  while (done < count) {
    const size_t end = std::min(count, done + 4 * kRun * lanes);
    auto low = min, high = max;
    auto s0 = zero, s1 = zero, q0 = zero, q1 = zero, q2 = zero, q3 = zero;
    for (size_t at = done; at < end; at += 4 * lanes) {
      for (size_t line = 0; line < 4 * lanes; line += 64 / sizeof *elements) {
        __builtin_prefetch(elements + at + line + kAhead);
      }
      FloatVector a, b, c, e;
      LoadPair(source, elements + at, a, b);
      LoadPair(source, elements + at + 2 * lanes, c, e);
      low = hn::Min(low, hn::Min(hn::Min(a, b), hn::Min(c, e)));
      high = hn::Max(high, hn::Max(hn::Max(a, b), hn::Max(c, e)));
      s0 = hn::Add(s0, hn::Add(a, b));
      s1 = hn::Add(s1, hn::Add(c, e));
      q0 = hn::MulAdd(a, a, q0);
      q1 = hn::MulAdd(b, b, q1);
      q2 = hn::MulAdd(c, c, q2);
      q3 = hn::MulAdd(e, e, q3);
    }
    const auto s = hn::Add(s0, s1), q = hn::Add(hn::Add(q0, q1), hn::Add(q2, q3));
    if (!hn::AllTrue(d, hn::Lt(q, hn::Inf(d)))) break;
    // Tiny values are harmless if they are zeros, or if a larger one came before them.
    const auto size = hn::Max(hn::Abs(low), hn::Abs(high));
    if (hn::AllTrue(d, hn::Lt(hn::Mul(size, size), hn::Set(d, kLeastSquares))) &&
        !hn::AllTrue(d, hn::Eq(size, zero))) {
      break;
    }
    min = low;
    max = high;
    sum = hn::Add(sum, hn::Add(hn::PromoteLowerTo(Doubles(), s), hn::PromoteUpperTo(Doubles(), s)));
    squares = hn::Add(squares,
                      hn::Add(hn::PromoteLowerTo(Doubles(), q), hn::PromoteUpperTo(Doubles(), q)));
    done = end;
  }
  into.min = std::min<double>(into.min, hn::ReduceMin(d, min));
  into.max = std::max<double>(into.max, hn::ReduceMax(d, max));
  into.sum += hn::ReduceSum(Doubles(), sum);
  into.sum_of_squares += hn::ReduceSum(Doubles(), squares);
  return done;
}

template <typename From>
HWY_NOINLINE void AddFrom(const From source, const void* data, size_t count, Statistics& into) {
  // Where one run was not ordinary the next few seldom are, and trying them would be wasted.
  constexpr size_t kCarefulStretch = 8192;
  const auto* elements = static_cast<const typename From::Stored*>(data);
  const size_t group = 4 * hn::Lanes(Floats());
  while (count > 0) {
    const size_t ordinary =
        count < group ? 0 : AddOrdinary(source, elements, count / group * group, into);
    elements += ordinary;
    count -= ordinary;
    if (count == 0) return;
    const size_t careful = std::min(count, kCarefulStretch);
    const auto load = [&](size_t at, size_t n) HWY_ATTR {
      return source.Widen(LoadUpTo(typename From::Narrow(), elements + at, n));
    };
    AddAny(Floats(), careful, load, into);
    elements += careful;
    count -= careful;
  }
}

HWY_NOINLINE void AddDoubles(const double* elements, size_t count, Statistics& into) {
  constexpr size_t kStretch = size_t{1} << 30;
  for (size_t first = 0; first < count; first += kStretch) {
    const auto load = [&](size_t at, size_t n)
                          HWY_ATTR { return LoadUpTo(Doubles(), elements + first + at, n); };
    AddAny(Doubles(), std::min(kStretch, count - first), load, into);
  }
}

// For the types that have no source.
HWY_NOINLINE void AddDecoded(v1::DType dtype, const void* data, size_t count, Statistics& into) {
  constexpr size_t kBlock = 1024;
  const DTypeInfo& type = Info(dtype);
  std::array<double, 2 * kBlock> values;
  for (size_t first = 0; first < count; first += kBlock) {
    const size_t length = std::min(kBlock, count - first);
    Decode(dtype, static_cast<const char*>(data) + first * type.size, length, values.data());
    for (size_t i = 0; type.parts() == 2 && i < length; ++i) {
      values[i] = std::hypot(values[2 * i], values[2 * i + 1]);
    }
    AddDoubles(values.data(), length, into);
  }
}

}  // namespace

void AddAdjacent(v1::DType dtype, const void* data, size_t count, Statistics& into) {
  switch (dtype) {
    case v1::DTYPE_FLOAT32:
      return AddFrom(Source<float>(), data, count, into);
    case v1::DTYPE_BFLOAT16:
      return AddFrom(Source<hwy::bfloat16_t>(), data, count, into);
    case v1::DTYPE_FLOAT16:
      // Without hardware conversion Highway reads a float16 infinity as a large number.
      if constexpr ((HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || (HWY_TARGET & HWY_ALL_NEON) != 0) {
        return AddFrom(Source<hwy::float16_t>(), data, count, into);
      }
      return AddDecoded(dtype, data, count, into);
    case v1::DTYPE_FLOAT64:
      return AddDoubles(static_cast<const double*>(data), count, into);
    case v1::DTYPE_BOOL:
      return AddFrom(BoolSource(), data, count, into);
    case v1::DTYPE_UINT8:
      return AddFrom(Source<uint8_t>(), data, count, into);
    case v1::DTYPE_INT8:
      return AddFrom(Source<int8_t>(), data, count, into);
    default:
      if (Info(dtype).size != 1) return AddDecoded(dtype, data, count, into);
      return AddFrom(TableSource{{}, ValueTable(dtype)}, data, count, into);
  }
}

}  // namespace probe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace probe {

HWY_EXPORT(AddAdjacent);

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
  HWY_DYNAMIC_DISPATCH(AddAdjacent)(dtype, elements, count, *this);
}

void Statistics::Add(v1::DType dtype, const void* base, const Layout& layout) {
  if (layout.IsRowMajor()) return Add(dtype, base, layout.ElementCount());
  // Order does not matter, so memory is read in its own order, and a repeated element only once.
  absl::InlinedVector<int64_t, 8> shape, strides;
  int64_t repeats = 1;
  for (size_t d = 0; d < layout.shape.size(); ++d) {
    if (layout.strides[d] == 0) {
      repeats *= layout.shape[d];
      continue;
    }
    const auto at = std::ranges::upper_bound(strides, layout.strides[d], std::greater());
    shape.insert(shape.begin() + (at - strides.begin()), layout.shape[d]);
    strides.insert(at, layout.strides[d]);
  }
  const Layout ordered{shape, strides};
  const int64_t count = ordered.ElementCount();
  Statistics once;
  if (ordered.IsRowMajor()) {
    once.Add(dtype, base, count);
  } else {
    alignas(64) std::array<char, 16 << 10> block;
    const int size = std::max(1, Info(dtype).size);
    for (int64_t first = 0, length = 0; first < count; first += length) {
      length = std::min(std::ssize(block) / size, count - first);
      Gather(base, Info(dtype).size, ordered, first, length, block.data());
      once.Add(dtype, block.data(), length);
    }
  }
  once.sum *= repeats;
  once.sum_of_squares *= repeats;
  once.nan_count *= repeats;
  once.positive_infinity_count *= repeats;
  once.negative_infinity_count *= repeats;
  Add(once);
}

}  // namespace probe
#endif
