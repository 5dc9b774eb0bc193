#include "cli/commands/diff/difference.h"

#include <array>
#include <cmath>
#include <limits>

#include "common/record/dtype.h"

namespace probe {
namespace {

constexpr double kDefaultTolerance = 1e-3;
constexpr int64_t kBlock = 4096;
using Block = std::array<double, kBlock>;

// `first` is a multiple of kBlock.
void ReadBlock(const LoadedTensor& loaded, int64_t first, Block& block) {
  const DTypeInfo& type = Info(loaded.tensor.dtype());
  Decode(loaded.tensor.dtype(), loaded.elements.data() + first / type.parts() * type.size,
         std::min(kBlock, loaded.numbers() - first) / type.parts(), block.data());
}

// The median magnitude of the finite numbers other than 0, rounded down to a power of two; 0 if
// there are none. The most negative numbers are left out if there are others, since they may be a
// mask's, such as -1e9, and may be the majority.
double TypicalMagnitude(const LoadedTensor& loaded) {
  using Limits = std::numeric_limits<double>;
  constexpr int kLeast = Limits::min_exponent - Limits::digits;
  // How many numbers have each binary exponent, from kLeast up.
  std::array<int64_t, Limits::max_exponent - kLeast> all = {}, negative = {};
  int64_t count = 0;
  int most_negative = 0;
  Block block;
  for (int64_t i = 0; i < loaded.numbers(); ++i) {
    if (i % kBlock == 0) ReadBlock(loaded, i, block);
    const double value = block[i % kBlock];
    if (value == 0 || !std::isfinite(value)) continue;
    const int bin = std::ilogb(value) - kLeast;
    ++count;
    ++all[bin];
    if (value > 0) continue;
    ++negative[bin];
    most_negative = std::max(most_negative, bin);
  }
  if (count == 0) return 0;
  if (negative[most_negative] < count) {
    all[most_negative] -= negative[most_negative];
    count -= negative[most_negative];
  }
  int bin = 0;
  for (int64_t below = all[0]; 2 * below < count; below += all[bin]) ++bin;
  return std::ldexp(1.0, bin + kLeast);
}

}  // namespace

TensorDifference Compare(const LoadedTensor& left, const LoadedTensor& right,
                         const DifferenceOptions& options) {
  TensorDifference difference;
  difference.same_shape = std::ranges::equal(left.tensor.shape(), right.tensor.shape());
  difference.identical = difference.same_shape && left.tensor.dtype() == right.tensor.dtype() &&
                         left.elements == right.elements;
  const int64_t common = std::min(left.numbers(), right.numbers());
  difference.count = std::max(left.numbers(), right.numbers());
  const DTypeInfo& type = Info(right.tensor.dtype());
  const double epsilon = 2 * (type.floating() ? type : Info(v1::DTYPE_FLOAT32)).unit_roundoff();
  const bool integers = !type.floating() && !Info(left.tensor.dtype()).floating();
  const double tolerance = integers ? 0 : kDefaultTolerance;
  difference.rtol = options.rtol.value_or(tolerance);
  difference.atol = options.atol ? *options.atol : tolerance * TypicalMagnitude(right);
  // Long doubles, so that the squares of huge numbers fit.
  long double product = 0, left_squares = 0, right_squares = 0;
  Block a, b;
  for (int64_t i = 0; i < common; ++i) {
    if (i % kBlock == 0) ReadBlock(left, i, a), ReadBlock(right, i, b);
    const double x = a[i % kBlock], y = b[i % kBlock];
    bool wrong = x != y && !(std::isnan(x) && std::isnan(y));
    if (std::isfinite(x) && std::isfinite(y)) {
      const double error = std::abs(x - y);
      wrong = error > difference.atol + difference.rtol * std::abs(y);
      difference.max_absolute = std::max(difference.max_absolute, error);
      difference.max_relative =
          std::max(difference.max_relative, error / (y == 0 ? epsilon : std::abs(y)));
      product += static_cast<long double>(x) * y;
      left_squares += static_cast<long double>(x) * x;
      right_squares += static_cast<long double>(y) * y;
    }
    if (wrong && difference.wrong++ < options.shown) difference.first_wrong.push_back(i);
  }
  difference.wrong += difference.count - common;
  difference.cosine = static_cast<double>(product / std::sqrt(left_squares * right_squares));
  return difference;
}

}  // namespace probe
