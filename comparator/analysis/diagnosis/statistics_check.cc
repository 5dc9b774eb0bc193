#include "comparator/analysis/diagnosis/statistics_check.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "common/record/reported.h"
#include "comparator/rules/profile.h"

namespace probe {
namespace {

bool Adds(Reduction reduction) {
  return reduction == Reduction::kSum || reduction == Reduction::kAverage;
}

std::optional<TensorProfile> ProfileOf(const v1::Tensor& tensor) {
  return tensor.negative() ? std::nullopt : TensorProfile::Of(tensor);
}

// A sum of tensors' elements, and how far off it may be.
struct Total {
  double sum = 0;
  double slack = 0;
  bool known = true;

  void Add(const TensorProfile& profile, double scale, double share) {
    const double floor = share == 0 ? 0 : Info(profile.dtype).min_normal();
    sum += scale * profile.sum;
    slack += scale * (share + profile.precision) * profile.Magnitude() +
             floor * static_cast<double>(profile.count);
    known = known && profile.has_sums;
  }

  bool Contradicts(const Total& other) const {
    return known && other.known && std::abs(sum - other.sum) > slack + other.slack;
  }
};

// What the terms of some pieces say of the tensor that they make up.
struct Bounds {
  double least = INFINITY, greatest = -INFINITY;  // No element is outside these.
  double slack = 0;                               // Or no further than this.
  double norm = 0;                                // Squared, and no less than the tensor's.
  bool whole = true;                              // The terms are whole tensors.
  bool may_overflow = false;
  NonFinite non_finite;
  Total total;
};

// False if statistics say nothing of such a piece.
bool Widen(const Piece& piece, Reduction reduction, Bounds& bounds) {
  const DTypeInfo& type = Info(piece.output.tensor().dtype());
  const bool adds = Adds(reduction);
  const double scale = reduction == Reduction::kAverage ? 1.0 / piece.terms.size() : 1;
  const double share = adds ? RoundingShare(type, piece.terms.size()) : 0;
  double least = 0, greatest = 0, size = 0, norm = 0;
  for (bool first = true; const Stretch& term : piece.terms) {
    const std::optional<TensorProfile> profile = ProfileOf(term.tensor());
    if (!profile) return false;
    const auto combine = [&](double a, double b) {
      return first                          ? b
             : adds                         ? a + b
             : reduction == Reduction::kMin ? std::min(a, b)
                                            : std::max(a, b);
    };
    least = combine(least, profile->min);
    greatest = combine(greatest, profile->max);
    size += std::max(std::abs(profile->min), std::abs(profile->max));
    norm += std::sqrt(profile->squares) * (1 + profile->precision + share);
    bounds.whole = bounds.whole && term.whole();
    bounds.non_finite |= profile->non_finite;
    bounds.total.Add(*profile, scale, share);
    first = false;
  }
  bounds.least = std::min(bounds.least, least * scale);
  bounds.greatest = std::max(bounds.greatest, greatest * scale);
  bounds.norm += norm * norm * scale * scale;
  if (!adds) return true;
  bounds.slack =
      std::max(bounds.slack,
               share * size * scale + piece.terms.size() * type.min_normal() * type.floating());
  bounds.may_overflow |= size > (type.floating() ? type.max : std::ldexp(1, 8 * type.size - 1) - 1);
  return true;
}

std::optional<std::string> Compare(const TensorProfile& actual, const Bounds& bounds,
                                   Reduction reduction) {
  const bool keeps_all = bounds.whole && (reduction == Reduction::kCopy || Adds(reduction));
  if (keeps_all && bounds.non_finite.any() && !actual.non_finite.any()) {
    return "it is finite, though an input is not";
  }
  if (bounds.non_finite.any() || bounds.may_overflow) return std::nullopt;
  if (actual.non_finite.any()) return "it has NaNs or infinities, though no input has";
  // A dump's extremes may have been rounded to float32.
  const double slack = bounds.slack + (Info(actual.dtype).size > 4 ? 1e-6 : 0) *
                                          std::max(std::abs(actual.min), std::abs(actual.max));
  const bool copies = bounds.whole && reduction == Reduction::kCopy;
  const bool reaches_least = copies || (bounds.whole && reduction == Reduction::kMin);
  const bool reaches_greatest = copies || (bounds.whole && reduction == Reduction::kMax);
  if (actual.min < bounds.least - slack || (reaches_least && actual.min > bounds.least + slack)) {
    return absl::StrFormat("its least value is %.9g, where the inputs %s %.9g", actual.min,
                           reaches_least ? "give" : "allow no less than", bounds.least);
  }
  if (actual.max > bounds.greatest + slack ||
      (reaches_greatest && actual.max < bounds.greatest - slack)) {
    return absl::StrFormat("its greatest value is %.9g, where the inputs %s %.9g", actual.max,
                           reaches_greatest ? "give" : "allow no more than", bounds.greatest);
  }
  Total total;
  total.Add(actual, 1, 0);
  if (!keeps_all || !total.known || !bounds.total.known) return std::nullopt;
  if (total.Contradicts(bounds.total)) {
    return absl::StrFormat("its values add up to %.9g, and the inputs' to %.9g", total.sum,
                           bounds.total.sum);
  }
  constexpr double kLeastTrustedSquares = 1e-20;
  const double tolerance = 1 + 8 * actual.precision;
  if (std::max(actual.squares, bounds.norm) > kLeastTrustedSquares &&
      (actual.squares > bounds.norm * tolerance + actual.count * slack * slack ||
       (copies && actual.squares * tolerance < bounds.norm))) {
    return absl::StrFormat("its norm is %.9g, where the inputs %s %.9g", std::sqrt(actual.squares),
                           copies ? "give" : "allow no more than", std::sqrt(bounds.norm));
  }
  return std::nullopt;
}

// Statistics of a complex tensor are of its moduli, and bools do not add.
bool CanTell(v1::DType dtype, Reduction reduction) {
  const DTypeInfo::Kind kind = Info(dtype).kind;
  const bool real = kind == DTypeInfo::Kind::kFloat || kind == DTypeInfo::Kind::kInteger;
  return reduction == Reduction::kCopy ||
         (real &&
          (Adds(reduction) || reduction == Reduction::kMin || reduction == Reduction::kMax));
}

// Nothing unless the piece is the copy of a whole tensor, and both have a checksum.
std::optional<bool> SameChecksum(const Piece& piece) {
  if (piece.terms.size() != 1 || !piece.output.whole() || !piece.terms[0].whole()) return {};
  const std::string a = Report(piece.output.tensor()).checksum();
  const std::string b = Report(piece.terms[0].tensor()).checksum();
  return a.empty() || b.empty() ? std::nullopt : std::optional(a == b);
}

}  // namespace

std::optional<std::string> Contradiction(std::span<const Piece> pieces, Reduction reduction) {
  for (size_t begin = 0, end = 0; begin < pieces.size(); begin = end) {
    const Stretch& output = pieces[begin].output;
    const std::optional<TensorProfile> actual = ProfileOf(output.tensor());
    bool known = actual && CanTell(actual->dtype, reduction);
    Bounds bounds;
    for (; end < pieces.size() && pieces[end].output.position == output.position; ++end) {
      known = known && Widen(pieces[end], reduction, bounds);
    }
    if (known) {
      if (auto found = Compare(*actual, bounds, reduction)) return found;
    }
    if (reduction == Reduction::kCopy && SameChecksum(pieces[begin]) == false) {
      return "its checksum is not the input's";
    }
  }
  return std::nullopt;
}

std::optional<std::string> Imbalance(const Meeting& meeting, Reduction reduction) {
  if (reduction != Reduction::kCopy && !Adds(reduction)) return std::nullopt;
  Total given, got;
  const auto add = [&](const v1::Tensor& tensor, double scale, double share, Total& total) {
    if (std::ranges::count(tensor.shape(), 0) > 0) return;
    const std::optional<TensorProfile> profile = ProfileOf(tensor);
    const bool wraps = Adds(reduction) && !Info(tensor.dtype()).floating();
    total.known = total.known && profile && CanTell(tensor.dtype(), reduction) && !wraps;
    if (total.known) total.Add(*profile, scale, share);
  };
  for (const Member* member : meeting) {
    const Exchange& exchange = member->exchange;
    if (exchange.outputs.empty()) return std::nullopt;
    for (const uint32_t position : exchange.inputs) {
      const v1::Tensor& input = member->tensor(position);
      add(input, reduction == Reduction::kAverage ? 1.0 / meeting.size() : 1,
          Adds(reduction) ? RoundingShare(Info(input.dtype()), meeting.size()) : 0, given);
    }
    for (const uint32_t position : exchange.outputs) add(member->tensor(position), 1, 0, got);
  }
  if (!got.Contradicts(given)) return std::nullopt;
  return absl::StrFormat("the results of all ranks add up to %.9g, and their inputs to %.9g",
                         got.sum, given.sum);
}

bool HoldsNonFinite(std::span<const Piece> pieces) {
  const auto holds = [](const Stretch& stretch) { return NonFinite::Of(stretch.tensor()).any(); };
  return std::ranges::any_of(pieces, [&](const Piece& piece) {
    return holds(piece.output) || std::ranges::any_of(piece.terms, holds);
  });
}

bool ChecksumsAgree(std::span<const Piece> pieces) {
  return std::ranges::all_of(pieces,
                             [](const Piece& piece) { return SameChecksum(piece) == true; });
}

}  // namespace probe
