#include "comparator/analysis/compare/checkpoints/saved_difference.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/status/status_macros.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "comparator/rules/error_sums.h"

namespace probe::compare {
namespace {

constexpr int64_t kElementsAtOnce = 1 << 20;
// A factor is worth naming if it explains all but this share of the error.
constexpr double kUnexplainedByFactor = 0.1;

// The most that rounding to one type can have moved a number.
class RoundingReach {
 public:
  explicit RoundingReach(const DTypeInfo& type)
      : roundoff_(type.floating() ? 2 * ErrorRule::kNearest * type.unit_roundoff() : 0),
        min_normal_(type.min_normal()) {}

  double operator()(double rounded) const {
    constexpr uint64_t kExponent = uint64_t{0x7ff} << 52;
    const auto power_of_two = std::bit_cast<double>(std::bit_cast<uint64_t>(rounded) & kExponent);
    return roundoff_ * std::max(power_of_two, min_normal_);
  }

 private:
  const double roundoff_, min_normal_;
};

// One stretch of a tensor's elements at a time.
class SavedElements {
 public:
  SavedElements(const SavedValue& value, ElementReader read)
      : dtype_(value.dtype), read_(std::move(read)) {}

  absl::Status Load(int64_t first, int64_t count) {
    bytes_.resize(count * Info(dtype_).size);
    return read_(first, count, bytes_.data());
  }

  // `first` counts from the start of the stretch.
  const double* Numbers(int64_t first, int64_t count) {
    Decode(dtype_, bytes_.data() + first * Info(dtype_).size, count, numbers_.data());
    return numbers_.data();
  }

  const std::string& bytes() const { return bytes_; }

 private:
  const v1::DType dtype_;
  const ElementReader read_;
  std::string bytes_;
  alignas(64) Block numbers_ = {};
};

// Loads each stretch of both tensors, and calls visit(count) until that returns false.
template <typename Visit>
absl::Status ForEachSavedStretch(SavedElements& a, SavedElements& b, int64_t total, Visit visit) {
  for (int64_t first = 0; first < total; first += kElementsAtOnce) {
    const int64_t count = std::min(kElementsAtOnce, total - first);
    ABSL_RETURN_IF_ERROR(a.Load(first, count));
    ABSL_RETURN_IF_ERROR(b.Load(first, count));
    if (!visit(count)) break;
  }
  return absl::OkStatus();
}

std::optional<double> FactorOf(const PairSums& sums) {
  if (sums.reference_squares == 0 || sums.dot == 0) return std::nullopt;
  const double factor = sums.dot / sums.reference_squares;
  const double explained = (factor - 1) * (factor - 1) * sums.reference_squares;
  const bool fits =
      explained >= (1 - kUnexplainedByFactor * kUnexplainedByFactor) * sums.error_squares;
  return fits && sums.error_squares > 0 ? std::optional(factor) : std::nullopt;
}

}  // namespace

absl::StatusOr<SavedDifference> MeasureSaved(const SavedValue& tested,
                                             const SavedValue& reference) {
  ABSL_ASSIGN_OR_RETURN(ElementReader read_own, tested.open());
  ABSL_ASSIGN_OR_RETURN(ElementReader read_other, reference.open());
  SavedElements own(tested, std::move(read_own)), other(reference, std::move(read_other));
  const int64_t total = Layout{tested.shape, {}}.ElementCount();
  const bool same_type = tested.dtype == reference.dtype;
  if (bool same = same_type; same) {
    ABSL_RETURN_IF_ERROR(ForEachSavedStretch(
        own, other, total, [&](int64_t) { return same = own.bytes() == other.bytes(); }));
    if (same) return SavedDifference();
  }

  const DTypeInfo &own_type = Info(tested.dtype), &other_type = Info(reference.dtype);
  const RoundingReach own_reach(own_type), other_reach(other_type);
  const int parts = own_type.parts();
  PairSums sums;
  double excess_squares = 0, peak_excess = 0;
  ABSL_RETURN_IF_ERROR(ForEachSavedStretch(own, other, total, [&](int64_t count) {
    for (int64_t first = 0; first < count; first += kBlockNumbers / parts) {
      const int64_t taken = std::min(kBlockNumbers / parts, count - first);
      const double *a = own.Numbers(first, taken), *b = other.Numbers(first, taken);
      AddPairSums(a, b, taken * parts, sums);
      for (int64_t i = 0; i < taken * parts && !same_type; ++i) {
        // This is a NaN unless both are finite, and AddPairSums has seen to those.
        const double excess = std::abs(a[i] - b[i]) - own_reach(a[i]) - other_reach(b[i]);
        if (!(excess > 0)) continue;
        excess_squares += excess * excess;
        peak_excess = std::max(peak_excess, excess);
      }
    }
    return true;
  }));

  const bool discrete = !own_type.floating() && !other_type.floating();
  const auto roundoff = [](const DTypeInfo& type) {
    return type.floating() ? type.unit_roundoff() : 0;
  };
  const Difference whole{
      .basis = Difference::Basis::kElements,
      // Integers beyond 2^53 differ where their doubles do not.
      .identical = sums.max_error == 0 && !sums.non_finite_differ && !(discrete && same_type),
      .discrete = discrete,
      .non_finite_differ = sums.non_finite_differ,
      .count = static_cast<double>(total * parts),
      .norm = std::sqrt(std::max(sums.tested_squares, sums.reference_squares)),
      .peak = sums.peak,
      .error = std::sqrt(sums.error_squares),
      .peak_error = sums.max_error,
      .roundoff = std::max(roundoff(own_type), roundoff(other_type))};
  SavedDifference difference{whole, whole, total > 1 ? FactorOf(sums) : std::nullopt};
  if (!same_type) {
    difference.beyond_conversion.error = std::sqrt(excess_squares);
    difference.beyond_conversion.peak_error = peak_excess;
  }
  return difference;
}

}  // namespace probe::compare
