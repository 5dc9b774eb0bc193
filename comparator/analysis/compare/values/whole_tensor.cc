#include "comparator/analysis/compare/values/whole_tensor.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "common/record/dtype.h"
#include "common/record/elements.h"
#include "comparator/analysis/compare/pairing.h"
#include "comparator/rules/profile.h"

namespace probe::compare {
namespace {

// A difference is put down to one factor if that leaves less than this share of it.
constexpr double kUnexplainedShare = 0.1;

double NormOf(const v1::Tensor& tensor) {
  return std::sqrt(TensorProfile::Of(tensor).value_or(TensorProfile()).squares);
}

// `ratio` is that of the two norms.
Measurement ByCosine(double ratio, const Difference& difference) {
  Measurement measured{difference};
  if (!difference.metrics || !std::isfinite(ratio) || ratio == 0 || difference.count < 2)
    return measured;
  const double cosine = difference.metrics->cosine();
  const double unexplained = std::sqrt(std::max(0.0, 1 - cosine * cosine));
  if (unexplained < kUnexplainedShare * difference.Overall())
    measured.factor = std::copysign(ratio, cosine);
  if (std::isfinite(cosine)) measured.lean = {ratio * cosine, ratio * unexplained};
  return measured;
}

std::optional<double> FactorByExtremes(const v1::Tensor& tested, const v1::Tensor& reference,
                                       const Difference& difference) {
  const std::optional<TensorProfile> own = TensorProfile::Of(tested),
                                     other = TensorProfile::Of(reference);
  const double ratio = NormOf(tested) / NormOf(reference);
  if (!own || !other || !std::isfinite(ratio) || ratio == 0 || difference.count < 3)
    return std::nullopt;
  const double unexplained =
      std::max(std::abs(own->max - ratio * other->max), std::abs(own->min - ratio * other->min));
  return unexplained < kUnexplainedShare * difference.peak_error ? std::optional(ratio)
                                                                 : std::nullopt;
}

Leaf LeafOf(const Piece& piece) {
  return {.call = piece.call, .tensor = static_cast<int>(piece.position)};
}

}  // namespace

absl::StatusOr<std::optional<WholeElements>> ReadWhole(const Assembly& assembly,
                                                       int64_t most_bytes) {
  const bool readable = std::ranges::all_of(assembly.members, [](const Assembly::Member& member) {
    const DTypeInfo& type = Info(member.piece->tensor().dtype());
    return member.piece->tensor().has_content() && type.size > 0 && type.parts() == 1;
  });
  if (!readable || assembly.ElementCount() > most_bytes / 4) return std::nullopt;
  WholeElements whole(assembly.ElementCount());
  for (const Assembly::Member& member : assembly.members) {
    const Piece& piece = *member.piece;
    const v1::DType dtype = piece.tensor().dtype();
    const absl::StatusOr<std::string> bytes =
        ReadElements(*piece.rank->cursor, *piece.call, piece.position);
    if (!bytes.ok()) {
      if (IsLossOfTensor(bytes.status(), piece.tensor())) return std::nullopt;
      return bytes.status();
    }
    ForEachStretch(member.indices, assembly.shape, [&](int64_t from, int64_t to, int64_t count) {
      std::array<double, 1024> block;  // NOLINT(*-member-init): Decode fills it.
      for (int64_t done = 0; done < count; done += std::ssize(block)) {
        const int64_t taken = std::min(std::ssize(block), count - done);
        Decode(dtype, bytes->data() + (from + done) * Info(dtype).size, taken, block.data());
        for (int64_t i = 0; i < taken; ++i) whole[to + done + i] += member.weight * block[i];
      }
    });
  }
  return whole;
}

v1::Tensor DescribeWhole(const Assembly& assembly) {
  v1::Tensor whole;
  whole.set_dtype(assembly.members[0].piece->tensor().dtype());
  whole.mutable_shape()->Assign(assembly.shape.begin(), assembly.shape.end());
  for (const int64_t stride : RowMajorStrides(assembly.shape)) whole.add_strides(stride);
  if (assembly.adds) return whole;
  v1::Statistics& sums = *whole.mutable_statistics();
  sums.set_min(INFINITY);
  sums.set_max(-INFINITY);
  for (const Assembly::Member& member : assembly.members) {
    const TensorProfile part = TensorProfile::Of(member.piece->tensor()).value_or(TensorProfile());
    const auto finite = [](double sum) { return std::isfinite(sum) ? sum : 0; };
    sums.set_min(std::min({sums.min(), member.weight * part.min, member.weight * part.max}));
    sums.set_max(std::max({sums.max(), member.weight * part.min, member.weight * part.max}));
    sums.set_sum(sums.sum() + finite(member.weight * part.sum));
    sums.set_sum_of_squares(sums.sum_of_squares() +
                            finite(member.weight * member.weight * part.squares));
    // A dump says only which kinds there are.
    if (part.non_finite.nan) sums.set_nan_count(1);
    if (part.non_finite.above) sums.set_positive_infinity_count(1);
    if (part.non_finite.below) sums.set_negative_infinity_count(1);
  }
  return whole;
}

Measurement MeasureElements(const Overlay& overlay, const WholeElements& tested,
                            const WholeElements& reference) {
  v1::Tensor wide;
  wide.set_dtype(v1::DTYPE_FLOAT64);
  wide.add_shape(std::ssize(tested));
  wide.add_strides(1);
  Difference difference = ByElements(wide, wide, tested.data(), reference.data());
  const Difference recorded =
      ByStatistics(DescribeWhole(overlay.tested), DescribeWhole(overlay.reference));
  difference.discrete = recorded.discrete;
  difference.roundoff = recorded.roundoff;
  difference.underflow = recorded.underflow;
  const auto norm = [](const WholeElements& elements) {
    double squares = 0;
    for (const double element : elements) squares += std::isfinite(element) ? element * element : 0;
    return std::sqrt(squares);
  };
  const double own = norm(tested), other = norm(reference);
  difference.norm = std::max(own, other);
  return ByCosine(own / other, difference);
}

bool IsDirect(const Overlay& overlay) {
  return !overlay.joined() && !overlay.reshaped() && overlay.tested.members[0].weight == 1 &&
         overlay.reference.members[0].weight == 1;
}

absl::StatusOr<Measurement> MeasureAsRecorded(const Overlay& overlay, int64_t most_bytes) {
  const v1::Tensor own = DescribeWhole(overlay.tested), other = DescribeWhole(overlay.reference);
  Difference difference;
  if (IsDirect(overlay)) {
    const Piece &tested = *overlay.tested.members[0].piece,
                &reference = *overlay.reference.members[0].piece;
    LeafPair row{LeafOf(tested), LeafOf(reference)};
    ABSL_RETURN_IF_ERROR(
        Measure(*tested.rank->cursor, *reference.rank->cursor, most_bytes, row).status());
    difference = std::move(row.difference);
  } else {
    difference = ByStatistics(own, other);
  }
  if (difference.basis == Difference::Basis::kElements)
    return ByCosine(NormOf(own) / NormOf(other), difference);
  return Measurement{difference, FactorByExtremes(own, other, difference)};
}

}  // namespace probe::compare
