#include "comparator/analysis/compare/values/updates.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "common/record/dtype.h"

namespace probe::compare {
namespace {

// A gradient's element is noise unless it is this many times the greatest error of any.
constexpr double kSignalOverNoise = 10;
constexpr double kStepOverRounding = 400;
constexpr size_t kLeastRatios = 4;

v1::Statistics StatisticsOf(const Assembly& assembly) {
  return DescribeWhole(assembly).statistics();
}

double RoundoffOf(const Assembly& assembly) {
  const DTypeInfo& type = Info(assembly.members[0].piece->tensor().dtype());
  return type.floating() ? type.unit_roundoff() : 0;
}

absl::StatusOr<std::optional<WholeElements>> ReadChange(const Assembly& before,
                                                        const Assembly& after, int64_t most_bytes) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<WholeElements> first, ReadWhole(before, most_bytes));
  if (!first) return std::nullopt;
  ABSL_ASSIGN_OR_RETURN(std::optional<WholeElements> change, ReadWhole(after, most_bytes));
  if (!change || change->size() != first->size()) return std::nullopt;
  std::ranges::transform(*change, *first, change->begin(), std::minus());
  return change;
}

// The extremes are two elements whose updates show in the statistics. An update of their size is
// lost on most elements if it is under half the spacing of the numbers near the median one.
void EstimateLost(const Overlay& before, const Overlay& after, UpdateTally& tally) {
  const auto step_of_extremes = [](const v1::Statistics& from, const v1::Statistics& to) {
    return std::max(std::abs(to.max() - from.max()), std::abs(to.min() - from.min()));
  };
  const v1::Statistics first = StatisticsOf(before.reference),
                       second = StatisticsOf(after.reference);
  const double step = step_of_extremes(first, second);
  // Extremes that shrink by one factor only decay, as in rows of an embedding that were not used.
  const double shrunk = 1 - second.max() / first.max();
  if (step == 0 || std::abs(1 - second.min() / first.min() - shrunk) < shrunk / 10) return;
  const auto count = static_cast<double>(before.reference.ElementCount());
  const double typical = std::sqrt(first.sum_of_squares() / count);
  tally.moved += count;
  if (step < RoundoffOf(after.tested) * typical / 4 &&
      step_of_extremes(StatisticsOf(before.tested), StatisticsOf(after.tested)) == 0) {
    tally.lost += count;
  }
}

void AddRatios(const Overlay& before, const Overlay& after, UpdateTally& tally) {
  const v1::Statistics own[] = {StatisticsOf(before.tested), StatisticsOf(after.tested)},
                       other[] = {StatisticsOf(before.reference), StatisticsOf(after.reference)};
  const double roundoff = std::max(RoundoffOf(after.tested), RoundoffOf(after.reference));
  for (const auto extreme : {&v1::Statistics::max, &v1::Statistics::min}) {
    const double step = (other[1].*extreme)() - (other[0].*extreme)();
    if (std::abs(step) > kStepOverRounding * roundoff * std::abs((other[0].*extreme)())) {
      tally.ratios.push_back(((own[1].*extreme)() - (own[0].*extreme)()) / step);
    }
  }
  for (const Assembly* side : {&after.tested, &after.reference}) {
    tally.roundoff =
        std::max(tally.roundoff, side->members[0].piece->rank->RoundoffUpTo(UINT64_MAX));
  }
}

}  // namespace

std::optional<double> UpdateRatio(const UpdateTally& tally) {
  std::vector<double> ratios = tally.ratios;
  std::erase_if(ratios, [](double ratio) { return !std::isfinite(ratio); });
  if (ratios.size() < kLeastRatios) return std::nullopt;
  std::ranges::sort(ratios);
  // Three quarters must lie on one side, since Adam may move a single element either way.
  const double allowed = std::max(4 / kStepOverRounding, 3 * std::sqrt(tally.roundoff));
  const size_t quarter = ratios.size() / 4;
  const bool differs =
      ratios[quarter] > 1 + allowed || ratios[ratios.size() - 1 - quarter] < 1 - allowed;
  return differs ? std::optional(ratios[ratios.size() / 2]) : std::nullopt;
}

absl::StatusOr<std::optional<Measurement>> MeasureUpdate(const MeasuredPair& before,
                                                         const MeasuredPair& after,
                                                         const MeasuredPair* gradient,
                                                         int64_t most_bytes, UpdateTally& tally) {
  const bool narrower = RoundoffOf(after.overlay.tested) > RoundoffOf(after.overlay.reference);
  ABSL_ASSIGN_OR_RETURN(auto own,
                        ReadChange(before.overlay.tested, after.overlay.tested, most_bytes));
  ABSL_ASSIGN_OR_RETURN(auto other,
                        ReadChange(before.overlay.reference, after.overlay.reference, most_bytes));
  if (!own || !other) {
    if (narrower) EstimateLost(before.overlay, after.overlay, tally);
    AddRatios(before.overlay, after.overlay, tally);
    return std::nullopt;
  }
  std::optional<WholeElements> slopes;
  if (gradient != nullptr) {
    ABSL_ASSIGN_OR_RETURN(slopes, ReadWhole(gradient->overlay.reference, most_bytes));
    if (slopes && slopes->size() != own->size()) slopes.reset();
  }
  for (size_t i = 0; narrower && i < own->size(); ++i) {
    // The rows of an embedding that the batch has not used only decay.
    if ((*other)[i] == 0 || (slopes && (*slopes)[i] == 0)) continue;
    ++tally.moved;
    tally.lost += (*own)[i] == 0 ? 1 : 0;
  }
  if (!slopes) return std::nullopt;
  const double noise = kSignalOverNoise * gradient->measurement.difference.peak_error;
  for (size_t i = 0; i < own->size(); ++i) {
    if (std::abs((*slopes)[i]) < noise) (*own)[i] = (*other)[i] = 0;
  }
  return MeasureElements(after.overlay, *own, *other);
}

}  // namespace probe::compare
