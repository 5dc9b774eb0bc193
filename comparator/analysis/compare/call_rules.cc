#include "comparator/analysis/compare/call_rules.h"

namespace probe::compare {
namespace {

using Kind = RowRuling::Kind;
using Origin = Origins::Origin;
using v1::Divergence;

RowRuling Introduced(Divergence::Cause cause) { return {Kind::kIntroduced, cause}; }

}  // namespace

RowRuling RuleOnArgument(const ArgumentFacts& facts) {
  const bool explained = facts.real ? facts.error <= facts.slack : facts.discrete_noise;
  if (facts.computed && !facts.exact && explained) return {Kind::kRounding};
  const bool follows =
      facts.computed && facts.call.after_divergence && (facts.real || facts.call.diverged);
  if (facts.call.already_blamed || follows) return {Kind::kInherited};
  return Introduced(Divergence::CAUSE_ARGUMENTS);
}

RowRuling RuleOnInput(const InputFacts& facts) {
  const bool unknown = facts.origin == Origin::kUnknown;
  if (facts.origin == Origin::kUninitialised ||
      (unknown && !facts.within_rounding && facts.may_be_receive_buffer)) {
    return {Kind::kUnwritten};
  }
  // Until the weights are updated, nothing that came earlier can explain them.
  const bool clean = facts.initial_weight || !facts.call.after_divergence;
  if ((facts.origin == Origin::kRounding && !facts.non_finite_differ) ||
      (unknown && clean && facts.within_rounding)) {
    return {Kind::kRounding};
  }
  if (facts.origin == Origin::kDiverged || facts.call.already_blamed || !clean ||
      (facts.made_by_lone_call && !facts.initial_weight)) {
    return {Kind::kInherited};
  }
  if (facts.may_be_unfilled) return {Kind::kDeferred};
  return Introduced(facts.weight ? Divergence::CAUSE_WEIGHTS : Divergence::CAUSE_INPUTS);
}

RowRuling RuleOnOutput(const OutputFacts& facts) {
  const CallState& call = facts.call;
  const bool in_sight = facts.inputs_recorded && facts.self_contained && !facts.takes_dtensor;
  // Another argument may have made no difference beside the inputs' own.
  const bool affected = call.diverged ? facts.inputs_identical || facts.changes_values
                                      : call.after_divergence && !in_sight;
  if (facts.within_rounding && !affected) return {Kind::kRounding};
  // After a divergence, a call is blamed only on inputs that are known to be the same.
  const bool same_inputs = in_sight && facts.inputs_identical && !facts.vague_inputs;
  if (call.diverged || call.already_blamed || facts.made_by_lone_call ||
      (call.after_divergence && !same_inputs)) {
    return {Kind::kInherited};
  }
  if (facts.communicates) return Introduced(Divergence::CAUSE_COMMUNICATION);
  if (facts.draws) return Introduced(Divergence::CAUSE_RANDOMNESS);
  const bool sure = facts.parameter_gradient || (facts.inputs_recorded && !facts.takes_dtensor);
  return Introduced(sure ? Divergence::CAUSE_COMPUTATION : Divergence::CAUSE_RESULTS);
}

}  // namespace probe::compare
