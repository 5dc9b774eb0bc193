#include "comparator/analysis/compare/values/meter.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <span>

#include "absl/status/status_macros.h"
#include "common/record/dtype.h"

namespace probe::compare {
namespace {

using Fit = MeasuredPair::Fit;

// A wrong way of joining gives about the error of two unrelated tensors, which is over 1.
constexpr double kUnrelatedError = 0.5;
// Runs that do not split their batch differ by a loss scale only if that is at least about 2.
constexpr double kLeastLossScale = 1.9;
constexpr size_t kLeastForMedian = 16;
// The first value that the runs share may have been computed, and so rounded.
constexpr double kSameSampleError = 0.05;
// Matching takes quadratic time.
constexpr int64_t kMostSamples = 4096;

std::optional<int> BatchDimensionOf(const Overlay& overlay) {
  if (overlay.reshaped()) return std::nullopt;
  return overlay.tested.batch_dimension ? overlay.tested.batch_dimension
                                        : overlay.reference.batch_dimension;
}

// Whether the relative error is at most `allowed`.
bool AreNear(std::span<const double> tested, std::span<const double> reference, double allowed) {
  double left =
      allowed * allowed * std::inner_product(tested.begin(), tested.end(), tested.begin(), 0.0);
  for (size_t i = 0; i < tested.size() && left >= 0; ++i) {
    left -= (tested[i] - reference[i]) * (tested[i] - reference[i]);
  }
  return left >= 0;
}

// For each of the tested run's samples, the reference's that is near it. Empty if one has none.
std::vector<int64_t> MatchSamples(const WholeElements& tested, const WholeElements& reference,
                                  int64_t samples, double allowed) {
  const size_t width = tested.size() / samples;
  const auto sample = [&](const WholeElements& whole, int64_t i) {
    return std::span(whole).subspan(i * width, width);
  };
  std::vector<int64_t> order(samples);
  std::iota(order.begin(), order.end(), 0);
  for (auto place = order.begin(); place != order.end(); ++place) {
    const auto own = sample(tested, place - order.begin());
    const auto found = std::find_if(place, order.end(), [&](int64_t other) {
      return AreNear(own, sample(reference, other), allowed);
    });
    if (found == order.end()) return {};
    std::iter_swap(place, found);
  }
  return order;
}

// The same for rows of which several may belong to one sample. Equal tokens give equal rows, so
// the largest blocks of rows that all have an equal are the samples.
std::vector<int64_t> MatchBlocksOfRows(const WholeElements& tested, const WholeElements& reference,
                                       int64_t rows, double allowed) {
  for (int64_t samples = 2; samples <= std::min(rows, kMostSamples); ++samples) {
    if (rows % samples != 0) continue;
    if (auto order = MatchSamples(tested, reference, samples, allowed); !order.empty())
      return order;
  }
  return {};
}

// The dimension holds the samples, each with as many rows, as when it is batch times sequence.
void PutInOrder(const std::vector<int64_t>& order, const std::vector<int64_t>& shape, int dimension,
                WholeElements& elements) {
  if (order.empty() || shape[dimension] % std::ssize(order) != 0) return;
  int64_t width = shape[dimension] / std::ssize(order);
  for (size_t d = dimension + 1; d < shape.size(); ++d) width *= shape[d];
  const WholeElements given = elements;
  for (int64_t first = 0; first < std::ssize(given); first += width * std::ssize(order)) {
    for (int64_t i = 0; i < std::ssize(order); ++i) {
      std::copy_n(&given[first + order[i] * width], width, &elements[first + i * width]);
    }
  }
}

size_t BatchPartsOf(const Assembly& assembly) {
  std::set<std::pair<uint64_t, uint32_t>> parts;
  for (const Assembly::Member& member : assembly.members)
    parts.emplace(member.piece->rank->batch, member.pass);
  return parts.size();
}

std::tuple<uint64_t, uint32_t, int64_t> PositionsOf(const Assembly& activation) {
  const Assembly::Member& first = activation.members[0];
  const int64_t width = activation.shape.size() < 2 ? 0 : activation.shape.back();
  return {first.piece->rank->batch, first.pass, width == 0 ? 0 : activation.ElementCount() / width};
}

}  // namespace

const RowSet* ValueMeter::PaddingOf(const Overlay& overlay) const {
  const auto found = padding_.find(PositionsOf(overlay.reference));
  return found == padding_.end() ? nullptr : &found->second;
}

absl::StatusOr<bool> ValueMeter::LeaveOutPadding(const Overlay& value, double allowed,
                                                 const ValuePair& evidence) {
  const auto positions = PositionsOf(value.reference);
  const std::vector<Overlay> overlays = evidence.Overlays(options_);
  if (std::get<2>(positions) < 2 || overlays.empty()) return false;
  ABSL_ASSIGN_OR_RETURN(const auto values, ReadBoth(value));
  if (!values) return false;
  RowSet rows =
      RowsThatDiffer(values->first, values->second, value.reference.shape.back(), allowed);
  ABSL_ASSIGN_OR_RETURN(const auto shown, ReadBoth(overlays[0]));
  if (!shown || !IsZeroAt(rows, shown->first) || !IsZeroAt(rows, shown->second)) return false;
  if (const RowSet* known = PaddingOf(value)) {
    for (size_t row = 0; row < rows.size(); ++row) rows[row] = rows[row] || (*known)[row];
  }
  padding_[positions] = std::move(rows);
  return true;
}

absl::StatusOr<std::optional<std::pair<WholeElements, WholeElements>>> ValueMeter::ReadBoth(
    const Overlay& overlay) const {
  ABSL_ASSIGN_OR_RETURN(std::optional<WholeElements> own, ReadWhole(overlay.tested, most_bytes_));
  if (!own) return std::nullopt;
  ABSL_ASSIGN_OR_RETURN(std::optional<WholeElements> other,
                        ReadWhole(overlay.reference, most_bytes_));
  if (!other) return std::nullopt;
  if (const std::optional<int> dimension = BatchDimensionOf(overlay)) {
    PutInOrder(sample_order_, overlay.reference.shape, *dimension, *other);
  }
  return std::pair(*std::move(own), *std::move(other));
}

absl::StatusOr<std::optional<double>> ValueMeter::MedianRatio(const Overlay& overlay) const {
  ABSL_ASSIGN_OR_RETURN(auto both, ReadBoth(overlay));
  if (!both) return std::nullopt;
  WholeElements& ratios = both->first;
  std::ranges::transform(ratios, both->second, ratios.begin(), std::divides());
  std::erase_if(ratios, [](double ratio) { return !std::isfinite(ratio); });
  if (ratios.size() < kLeastForMedian) return std::nullopt;
  const auto middle = ratios.begin() + std::ssize(ratios) / 2;
  std::ranges::nth_element(ratios, middle);
  return *middle;
}

absl::Status ValueMeter::FitScales(const Overlay& overlay, bool of_reference) {
  const Assembly& split = of_reference ? overlay.reference : overlay.tested;
  ABSL_ASSIGN_OR_RETURN(auto both, ReadBoth(overlay));
  if (both && of_reference) std::swap(both->first, both->second);
  // The reference's parts are not where they were once its samples have been put in order.
  const bool by_part = both && !(of_reference && !sample_order_.empty());
  const auto squares = [](const Assembly& of) {
    return DescribeWhole(of).statistics().sum_of_squares();
  };
  const double common =
      std::sqrt(squares(of_reference ? overlay.tested : overlay.reference) / squares(split));
  // The sums of products, and of the part's own squares, that give its factor by least squares.
  std::map<BatchPart, std::pair<double, double>> sums;
  for (const Assembly::Member& member : split.members) {
    auto& sum = sums[{of_reference, member.piece->rank->batch, member.pass}];
    if (!by_part) continue;
    ForEachStretch(member.indices, split.shape, [&](int64_t, int64_t first, int64_t count) {
      for (int64_t i = first; i < first + count; ++i) {
        sum.first += both->first[i] * both->second[i];
        sum.second += both->first[i] * both->first[i];
      }
    });
  }
  for (const auto& [part, sum] : sums) {
    double weight = by_part ? sum.first / sum.second : common;
    if (!std::isfinite(weight) || weight <= 0) continue;
    const bool slight = std::max(weight, 1 / weight) < kLeastLossScale;
    if (sums.size() == 1 && slight && split.members[0].piece->rank->passes == 1) weight = 1;
    if (weights_.try_emplace(part, weight).second && weight != 1) {
      found_scales_.push_back(of_reference ? weight : 1 / weight);
    }
  }
  return absl::OkStatus();
}

absl::Status ValueMeter::ApplyScales(Overlay& overlay) {
  const bool of_reference = BatchPartsOf(overlay.reference) > BatchPartsOf(overlay.tested);
  std::vector<Assembly::Member>& members =
      (of_reference ? overlay.reference : overlay.tested).members;
  const auto part_of = [&](const Assembly::Member& member) {
    return BatchPart(of_reference, member.piece->rank->batch, member.pass);
  };
  if (!std::ranges::all_of(
          members, [&](const auto& member) { return weights_.contains(part_of(member)); })) {
    ABSL_RETURN_IF_ERROR(FitScales(overlay, of_reference));
  }
  for (Assembly::Member& member : members) {
    if (const auto found = weights_.find(part_of(member)); found != weights_.end())
      member.weight *= found->second;
  }
  return absl::OkStatus();
}

absl::StatusOr<Measurement> ValueMeter::MeasureOverlay(const ValueKey& key, Overlay& overlay,
                                                       bool likeliest) {
  if (key.backward && fits_scales_) ABSL_RETURN_IF_ERROR(ApplyScales(overlay));
  // Gradients at such positions are zero, and one that is not would reach the weights.
  const RowSet* padding =
      (key.OfModule() || key.IsUnreadResult()) && !key.backward ? PaddingOf(overlay) : nullptr;
  if (IsDirect(overlay) && padding == nullptr) return MeasureAsRecorded(overlay, most_bytes_);
  ABSL_ASSIGN_OR_RETURN(auto both, ReadBoth(overlay));
  if (!both) return MeasureAsRecorded(overlay, most_bytes_);
  const std::optional<int> dimension = BatchDimensionOf(overlay);
  const bool first_input = likeliest && dimension && key.kind == ValueKind::kInput &&
                           !key.backward && !std::exchange(input_seen_, true);
  const double near =
      Info(overlay.tested.members[0].piece->tensor().dtype()).floating() ? kSameSampleError : 0;
  if (first_input && !AreNear(both->first, both->second, near)) {
    // A DistributedSampler deals the samples out in turn.
    if (dimension == 0)
      sample_order_ = MatchBlocksOfRows(both->first, both->second, overlay.tested.shape[0], near);
    PutInOrder(sample_order_, overlay.reference.shape, 0, both->second);
    scrambled_ =
        sample_order_.empty() &&
        ByStatistics(DescribeWhole(overlay.tested), DescribeWhole(overlay.reference)).error == 0;
  }
  if (padding != nullptr) {
    ClearRows(*padding, both->first);
    ClearRows(*padding, both->second);
  }
  return MeasureElements(overlay, both->first, both->second);
}

absl::StatusOr<MeasuredPair> ValueMeter::Measure(const ValuePair& pair) {
  MeasuredPair best;
  const auto floating = [](const Piece& piece) { return Info(piece.tensor().dtype()).floating(); };
  // One run's mask may be of booleans and the other's of numbers to add.
  if (floating(pair.tested()) != floating(pair.reference())) return best;
  std::vector<Overlay> overlays = pair.Overlays(options_);
  const auto error = [](const Measurement& of) { return of.difference.Overall(); };
  size_t chosen = 0;
  for (size_t i = 0; i < overlays.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(Measurement measured, MeasureOverlay(pair.key, overlays[i], i == 0));
    if (measured.difference.basis == Difference::Basis::kNothing) {
      // The statistics of a sum are unknown, and it may be the right way.
      if (best.fit == Fit::kNone || error(best.measurement) > 0.01) return MeasuredPair();
      break;
    }
    if (best.fit == Fit::kNone || error(measured) < error(best.measurement)) {
      best = {Fit::kFound, overlays[i], std::move(measured)};
      chosen = i;
    }
    if (error(best.measurement) < 1e-3) break;
  }
  if (best.fit == Fit::kNone) return best;
  const bool activation = pair.key.OfModule() || pair.key.kind == ValueKind::kResult;
  if (scrambled_ && activation) return MeasuredPair{Fit::kAmbiguous};
  if (error(best.measurement) > kUnrelatedError && !best.measurement.factor && activation) {
    if (best.overlay.reshaped()) return MeasuredPair();
    const auto cost = [](const Overlay& of) { return of.tested.cost + of.reference.cost; };
    if (overlays.size() > 1 && cost(overlays[0]) == cost(overlays[1]))
      return MeasuredPair{Fit::kAmbiguous};
  }
  if (!best.overlay.tested.has_odd_copy && !best.overlay.reference.has_odd_copy) return best;
  std::vector<Overlay> odd = pair.Overlays(options_, /*odd_copies=*/true);
  if (chosen >= odd.size()) return best;
  ABSL_ASSIGN_OR_RETURN(Measurement measured, MeasureOverlay(pair.key, odd[chosen], false));
  if (error(measured) > error(best.measurement))
    best = {Fit::kFound, std::move(odd[chosen]), std::move(measured)};
  return best;
}

}  // namespace probe::compare
