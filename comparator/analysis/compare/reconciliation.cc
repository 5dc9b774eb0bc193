#include "comparator/analysis/compare/reconciliation.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/completeness/completeness.h"

namespace probe::compare {
namespace {

bool IsLoneCall(const v1::Divergence& finding) {
  return finding.cause() == v1::Divergence::CAUSE_EXTRA_CALL ||
         finding.cause() == v1::Divergence::CAUSE_MISSING_CALL;
}

// What else the step shows, as it bears on one difference between its calls.
struct StepEvidence {
  const ValueOutcome* values = nullptr;
  // Some difference between the calls changes values.
  bool any_harm = false;
  // An earlier one changed values and was harmless, so that the calls after it had other inputs.
  bool after_harmless = false;
  // The values of an earlier step agreed.
  bool agreed_before = false;
};

bool IsHarmless(const CallFinding& call, const StepEvidence& step) {
  const v1::Divergence& finding = call.finding;
  if (call.evidence.solid) return false;
  // Statistics do not see what a transposition does, so it may be why a later call differs.
  if (!finding.changes_values() && call.evidence.followed &&
      !(call.evidence.by_statistics && step.any_harm)) {
    return true;
  }
  if (step.values == nullptr) return false;
  // What a job does after its last step is its own business, such as logging.
  if (!step.values->ran_model && step.agreed_before && call.evidence.after_unlike) return true;
  const auto& ranks = finding.cause() == v1::Divergence::CAUSE_MISSING_CALL ? step.values->reference
                                                                            : step.values->tested;
  const auto found = ranks.find(finding.rank());
  const AgreedCalls* agreed = found != ranks.end() ? &found->second
                              : ranks.size() == 1  ? &ranks.begin()->second
                                                   : nullptr;
  if (agreed == nullptr || !step.values->computed) return false;
  // Statistics hardly show what another weight decay or epsilon does to an update.
  if (call.evidence.setting && finding.phase() == v1::PHASE_OPTIMIZER &&
      !step.values->updates_measured)
    return false;
  if (agreed->InAgreeingModule(finding.sequence())) return true;
  if (!call.evidence.after_unlike && !step.after_harmless) return false;
  // So is what follows the step's last value, unless it may train in ways that no value shows.
  const bool trailing =
      step.values->findings.empty() && !call.evidence.setting &&
      (finding.phase() != v1::PHASE_OPTIMIZER || (step.values->updated && IsLoneCall(finding))) &&
      (step.values->joined || (IsLoneCall(finding) && !finding.changes_values()));
  return finding.sequence() <= agreed->until || trailing;
}

}  // namespace

void Reconciler::AddFinding(const std::string& kind, const v1::Divergence& finding) {
  findings_.Append(kind, finding);
  parted_ |= finding.changes_values();
}

void Reconciler::AddByCalls(const std::vector<CallFinding>& calls, bool other_layout) {
  for (const CallFinding& call : calls) {
    if (!other_layout || call.evidence.solid || call.evidence.setting) {
      AddFinding(call.kind, call.finding);
    } else if (gaps_.gaps().empty()) {
      AddGap(gaps_, v1::Completeness::KIND_UNPAIRED,
             "the runs' calls differ, and no value that follows from them could be compared",
             "Capture every rank of both runs with a server, at level \"mix\", and give their "
             "modules the same names.",
             absl::StrCat("the first is ", call.finding.name(), ": ", call.finding.reason()));
    }
  }
}

void Reconciler::AddByValues(const std::vector<CallFinding>& calls, const ValueOutcome& values) {
  const ValueFinding& first = values.findings[0];
  parted_ = calls_mislead_ = true;
  if (first.after_draw) {
    AddGap(
        gaps_, v1::Completeness::KIND_UNPAIRED,
        "the runs draw their random numbers in different ways, so their values cannot be compared",
        "Turn dropout off in both runs, or compare runs that make the same calls.",
        first.finding.reason());
  }
  const auto add_solid = [&](bool before) {
    for (const CallFinding& call : calls) {
      const bool before_value = call.finding.sequence() < first.finding.sequence() ||
                                (first.finding.cause() == v1::Divergence::CAUSE_UPDATE &&
                                 call.finding.phase() == v1::PHASE_OPTIMIZER);
      const bool earlier = before_value && !first.of_buffer &&
                           first.finding.cause() != v1::Divergence::CAUSE_WEIGHTS;
      const bool repeated = std::ranges::any_of(values.findings, [&](const ValueFinding& value) {
        return value.finding.cause() == call.finding.cause() ||
               (value.of_buffer && call.finding.cause() == v1::Divergence::CAUSE_INPUTS);
      });
      if (call.evidence.solid && earlier == before && (before || !repeated))
        AddFinding(call.kind, call.finding);
    }
  };
  add_solid(/*before=*/true);
  // A solid finding before the first value that differs is the cause of that.
  const bool explained = std::ranges::any_of(calls, [&](const CallFinding& call) {
    return findings_.Has(call.kind) && call.finding.changes_values();
  });
  for (const ValueFinding& value : values.findings) {
    if (!first.after_draw && !(explained && &value == &first))
      AddFinding(value.kind, value.finding);
  }
  add_solid(/*before=*/false);
}

void Reconciler::Add(std::vector<CallFinding> calls, const std::optional<ValueOutcome>& values,
                     bool other_layout) {
  const auto changes_values = [](const CallFinding& call) { return call.finding.changes_values(); };
  StepEvidence step{values ? &*values : nullptr, std::ranges::any_of(calls, changes_values), false,
                    agreed_};
  agreed_ |= values && values->computed && values->findings.empty();
  bool blinded = false, harm_stands = false;
  std::erase_if(calls, [&](const CallFinding& call) {
    if (exact_) return false;
    const bool harmless =
        IsHarmless(call, step) || (parted_ && !call.evidence.solid && harmless_.Has(call.kind));
    if (harmless) harmless_.Append(call.kind, call.finding);
    step.after_harmless |= harmless && changes_values(call);
    blinded |= step.after_harmless && !harm_stands;
    harm_stands |= !harmless && changes_values(call);
    return harmless || (calls_mislead_ && !call.evidence.solid);
  });
  if (!values) {
    return AddByCalls(calls, other_layout && !exact_);
  }
  for (const ValueFinding& value : values->harmless) harmless_.Append(value.kind, value.finding);
  other_layout =
      !exact_ && (other_layout || values->joined || (values->split && !values->computed));
  const auto harm = std::ranges::find_if(calls, changes_values);
  // Between runs that make the same calls, the calls say more exactly where the values part.
  const bool calls_decide = exact_ || (harm != calls.end() && !blinded && !other_layout &&
                                       (harm->evidence.solid || !harm->evidence.after_unlike));
  const bool wrong_kernel = harm != calls.end() && harm->evidence.solid &&
                            harm->finding.cause() == v1::Divergence::CAUSE_COMPUTATION;
  if (!values->findings.empty() && !exact_ &&
      (!calls_decide || (values->findings[0].of_buffer && !wrong_kernel))) {
    return AddByValues(calls, *values);
  }
  AddByCalls(calls, other_layout);
  for (const ValueFinding& value : values->findings) {
    if (value.finding.cause() == v1::Divergence::CAUSE_ROUNDING && !parted_)
      AddFinding(value.kind, value.finding);
  }
}

void Reconciler::Finish(v1::CompareSummary& summary) const {
  findings_.Finish(summary);
  for (const CallFinding& entry : harmless_.Ordered()) {
    v1::Divergence& note = *summary.add_harmless() = entry.finding;
    note.set_changes_values(false);
  }
  AddGapsOf("", gaps_, *summary.mutable_completeness());
}

}  // namespace probe::compare
