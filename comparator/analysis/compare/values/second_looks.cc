#include "comparator/analysis/compare/values/second_looks.h"

#include <cmath>

#include "absl/status/status_macros.h"

namespace probe::compare {
namespace {

constexpr double kLeastReorderedError = 0.1;
// A norm turns the rounding of one element into a factor of its whole row.
constexpr double kLeastRowsForLean = 8;

// Whether `evidence` is the gradient of the activation, or a mask of its batch's tokens.
bool MayShowPadding(const ValuePair& evidence, const ValuePair& activation) {
  const Assembly::Member &shown = evidence.reference_pieces[0].members[0],
                         &own = activation.reference_pieces[0].members[0];
  if (!evidence.key.OfModule() || shown.piece->rank != own.piece->rank || shown.pass != own.pass)
    return false;
  if (evidence.key.backward) {
    return evidence.key.path == activation.key.path && evidence.key.kind != activation.key.kind;
  }
  return evidence.key.leaf.ends_with("attention_mask") && shown.piece->tensor().shape_size() == 2;
}

}  // namespace

bool SecondLooks::PastOrder(JudgedValue& value, const ValueOrigin& origin) {
  const Difference& found = value.difference();
  if (!origin.may_flip || found.discrete || found.basis != Difference::Basis::kElements ||
      found.Overall() < kLeastReorderedError) {
    return false;
  }
  const Overlay& overlay = value.measured.overlay;
  const Difference unordered =
      ByStatistics(DescribeWhole(overlay.tested), DescribeWhole(overlay.reference));
  if (unordered.basis == Difference::Basis::kNothing || unordered.Overall() > found.Overall() / 4 ||
      !JudgeValue(unordered, origin).rounding()) {
    return false;
  }
  value.measured.measurement = {unordered};
  value.judgement = JudgeValue(unordered, origin);
  return true;
}

absl::Status SecondLooks::ForLean(JudgedValue& value, const ValueOrigin& origin, double earlier) {
  const ValueKey& key = value.pair->key;
  Measurement& measurement = value.measured.measurement;
  if (!measurement.lean || measurement.difference.discrete ||
      !(key.OfModule() || IsParameterGradient(key))) {
    return absl::OkStatus();
  }
  // An error in one sample's loss scales all its gradients, as the first activation's will show.
  const std::vector<int64_t>& shape = value.measured.overlay.reference.shape;
  const bool telling = key.OfModule()
                           ? !shape.empty() &&
                                 measurement.difference.count >=
                                     kLeastRowsForLean * static_cast<double>(shape.back()) &&
                                 (!key.backward || seen_backward_)
                           : seen_backward_;
  seen_backward_ |= key.backward;
  const Judgement judged = JudgeLean(*measurement.lean, origin.roundoff, earlier);
  if (!telling || judged.rounding() || value.judgement.allowed >= 1) return absl::OkStatus();
  // One huge element, as many language models have, makes its own rounding look like a lean.
  ABSL_ASSIGN_OR_RETURN(const std::optional<double> median,
                        meter_.MedianRatio(value.measured.overlay));
  if (median && std::abs(*median - measurement.lean->slope) < judged.error / 4) {
    value.judgement = judged;
    measurement.factor = measurement.lean->slope;
  }
  return absl::OkStatus();
}

absl::Status SecondLooks::PastPadding(JudgedValue& value, const ValueOrigin& origin) {
  if (value.difference().basis != Difference::Basis::kElements || value.difference().discrete) {
    return absl::OkStatus();
  }
  for (const ValuePair& evidence : pairs_) {
    if (!MayShowPadding(evidence, *value.pair)) continue;
    ABSL_ASSIGN_OR_RETURN(
        const bool padded,
        meter_.LeaveOutPadding(value.measured.overlay, value.judgement.allowed, evidence));
    if (!padded) continue;
    ABSL_ASSIGN_OR_RETURN(MeasuredPair again, meter_.Measure(*value.pair));
    if (again.fit != MeasuredPair::Fit::kFound) break;
    value.measured = std::move(again);
    value.judgement = JudgeValue(value.difference(), origin);
    if (padded_ == nullptr) padded_ = value.pair;
    break;
  }
  return absl::OkStatus();
}

}  // namespace probe::compare
