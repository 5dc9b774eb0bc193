// Which differences between two runs' calls are findings, in the light of their values.
#include "comparator/analysis/compare/reconciliation.h"

#include "absl/strings/str_cat.h"
#include "tests/support.h"

namespace probe::compare {
namespace {

using v1::Divergence;

// The call with the sequence number 5.
CallFinding Call(Divergence::Cause cause, bool changes_values, CallEvidence evidence) {
  CallFinding call{"call", {}, evidence};
  call.finding.set_name("call");
  call.finding.set_cause(cause);
  call.finding.set_sequence(5);
  call.finding.set_calls(1);
  call.finding.set_changes_values(changes_values);
  return call;
}

// The values agree up to that sequence number.
ValueOutcome AgreeingUntil(uint64_t sequence) {
  return {.tested = {{0, {.until = sequence}}}, .ran_model = true, .computed = true};
}

ValueOutcome PartingAfter(uint64_t sequence, bool after_draw = false) {
  ValueOutcome values = AgreeingUntil(sequence);
  Divergence& finding =
      values.findings.emplace_back("value", Divergence(), false, after_draw).finding;
  finding.set_name("value");
  finding.set_cause(Divergence::CAUSE_GRADIENTS);
  finding.set_sequence(sequence + 4);
  finding.set_calls(1);
  finding.set_changes_values(true);
  return values;
}

TEST(Reconciler, KeepsTheFindingsThatValuesDoNotClear) {
  const CallFinding extra = Call(Divergence::CAUSE_EXTRA_CALL, true, {.after_unlike = true});
  const CallFinding kernel = Call(Divergence::CAUSE_COMPUTATION, true, {.solid = true});
  const CallFinding epsilon = Call(Divergence::CAUSE_ARGUMENTS, true, {});
  const struct {
    const char* what;
    CallFinding call;
    std::optional<ValueOutcome> values;
    const char* outcome;
    bool other_layout = false;
    bool exact = false;
  } cases[] = {
      {"a call that changes nothing",
       Call(Divergence::CAUSE_EXTRA_CALL, false, {.followed = true}),
       {},
       "note "},
      {"a call after which the values agree", extra, AgreeingUntil(9), "note "},
      {"the same with --exact", extra, AgreeingUntil(9), "call ", false, true},
      {"one with no values to go by", extra, {}, "call "},
      {"the same between two layouts", extra, {}, "gap ", true},
      {"one after the last value", extra, AgreeingUntil(3), "call "},
      {"a wrong kernel that the values hardly show", kernel, AgreeingUntil(9), "call "},
      {"a harmless call before the values part", extra, PartingAfter(9), "value note "},
      {"calls that are unlike where the values part", extra, PartingAfter(3), "value "},
      {"an argument between like runs", epsilon, PartingAfter(3), "call "},
      {"a wrong kernel that explains the values", kernel, PartingAfter(3), "call ", true},
      {"values that follow other random draws", extra, PartingAfter(3, true), "gap "},
      {"another layout with no value to compare", extra, ValueOutcome{.ran_model = true}, "gap ",
       true},
  };
  for (const auto& [what, call, values, expected, other_layout, exact] : cases) {
    Reconciler reconciler(exact);
    reconciler.Add({call}, values, other_layout);
    v1::CompareSummary summary;
    reconciler.Finish(summary);
    std::string outcome;
    for (const Divergence& finding : summary.divergences())
      absl::StrAppend(&outcome, finding.name(), " ");
    if (!summary.harmless().empty()) outcome += "note ";
    if (!summary.completeness().gaps().empty()) outcome += "gap ";
    EXPECT_EQ(outcome, expected) << what;
  }
}

}  // namespace
}  // namespace probe::compare
