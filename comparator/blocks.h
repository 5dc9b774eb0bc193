// What the comparator's loops share.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "common/dtype.h"
#include "comparator/errors.h"

// Compiles a loop for each vector width, to be chosen when the program loads.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define PROBE_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define PROBE_VECTORISED
#endif

// Begins a block whose sums may be taken in any order.
#ifdef __clang__
#define PROBE_ANY_ORDER _Pragma("clang fp reassociate(on)")
#else
#define PROBE_ANY_ORDER
#endif

namespace probe {

// Calls visit(first, values, count) on the numbers of `elements` as doubles, a cacheful at a time.
template <typename Visit>
void ForEachBlock(const Elements& elements, Visit visit) {
  constexpr int64_t kBlock = 512;
  const DTypeInfo& type = Info(elements.dtype);
  std::array<double, 2 * kBlock> values;
  for (int64_t first = 0; first < elements.count; first += kBlock) {
    const int64_t count = std::min(kBlock, elements.count - first);
    Decode(elements.dtype, static_cast<const char*>(elements.data) + first * type.size, count,
           values.data());
    visit(first * type.parts(), values.data(), count * type.parts());
  }
}

// The greatest power of two that is not above |x|, in a form that vectorises; 0 for a subnormal.
inline double Binade(double x) {
  return std::bit_cast<double>(std::bit_cast<uint64_t>(x) & uint64_t{0x7ff} << 52);
}

// The greatest of some numbers and 0. Positive doubles order as their bits do, and a maximum of
// integers vectorises where one of doubles does not.
struct Maximum {
  void Add(double x) { bits = std::max(bits, std::bit_cast<int64_t>(x)); }
  double value() const { return std::bit_cast<double>(bits); }
  int64_t bits = 0;
};

}  // namespace probe
