// What one difference between two paired calls means.
#include "comparator/analysis/compare/call_rules.h"

#include "tests/support.h"

namespace probe::compare {
namespace {

using Origin = Origins::Origin;
using v1::Divergence;

constexpr RowRuling kRounding{RowRuling::Kind::kRounding};
constexpr RowRuling kInherited{RowRuling::Kind::kInherited};
constexpr RowRuling kUnwritten{RowRuling::Kind::kUnwritten};
constexpr RowRuling kDeferred{RowRuling::Kind::kDeferred};
constexpr CallState kLater{.after_divergence = true};

constexpr RowRuling Finding(Divergence::Cause cause) {
  return {RowRuling::Kind::kIntroduced, cause};
}

template <typename Facts>
struct Case {
  const char* what;
  Facts facts;
  RowRuling ruling;
};

TEST(CallRules, OnArguments) {
  constexpr RowRuling kArguments = Finding(Divergence::CAUSE_ARGUMENTS);
  const Case<ArgumentFacts> cases[] = {
      {"a typed number, however near", {.real = true, .slack = 1}, kArguments},
      {"a typed number after a divergence", {.call = kLater, .real = true}, kArguments},
      {"a number from a tensor",
       {.computed = true, .real = true, .error = 1e-7, .slack = 1e-6},
       kRounding},
      {"one that is further off than tensors were",
       {.computed = true, .real = true, .error = 1e-5, .slack = 1e-6},
       kArguments},
      {"one with --exact", {.computed = true, .real = true, .slack = 1, .exact = true}, kArguments},
      {"one after a divergence",
       {.call = kLater, .computed = true, .real = true, .error = 1},
       kInherited},
      {"a count", {.computed = true}, kArguments},
      {"a count after a divergence", {.call = kLater, .computed = true}, kArguments},
      {"a count after rounding has changed a mask",
       {.computed = true, .discrete_noise = true},
       kRounding},
      {"in an operator of an API that has the finding",
       {.call = {.already_blamed = true}},
       kInherited},
  };
  for (const auto& [what, facts, ruling] : cases) EXPECT_EQ(RuleOnArgument(facts), ruling) << what;
}

TEST(CallRules, OnInputs) {
  constexpr RowRuling kInputs = Finding(Divergence::CAUSE_INPUTS),
                      kWeights = Finding(Divergence::CAUSE_WEIGHTS);
  const Case<InputFacts> cases[] = {
      {"other data", {}, kInputs},
      {"data within rounding", {.within_rounding = true}, kRounding},
      {"anything after a divergence", {.call = kLater, .within_rounding = true}, kInherited},
      {"a weight", {.weight = true}, kWeights},
      {"a trained weight after a divergence", {.call = kLater, .weight = true}, kInherited},
      {"an initial weight after a divergence",
       {.call = kLater, .weight = true, .initial_weight = true},
       kWeights},
      {"a result that was rounding", {.call = kLater, .origin = Origin::kRounding}, kRounding},
      {"such a result with a NaN in it",
       {.origin = Origin::kRounding, .non_finite_differ = true},
       kInputs},
      {"a result that had diverged",
       {.origin = Origin::kDiverged, .within_rounding = true},
       kInherited},
      {"the result of an extra call", {.made_by_lone_call = true}, kInherited},
      {"the result of empty", {.origin = Origin::kUninitialised}, kUnwritten},
      {"a buffer for a collective", {.may_be_receive_buffer = true}, kUnwritten},
      {"a diverged result that a collective sends",
       {.origin = Origin::kDiverged, .may_be_receive_buffer = true},
       kInherited},
      {"a tensor that is only viewed", {.may_be_unfilled = true}, kDeferred},
  };
  for (const auto& [what, facts, ruling] : cases) EXPECT_EQ(RuleOnInput(facts), ruling) << what;
}

TEST(CallRules, OnOutputs) {
  constexpr RowRuling kComputation = Finding(Divergence::CAUSE_COMPUTATION),
                      kResults = Finding(Divergence::CAUSE_RESULTS);
  const Case<OutputFacts> cases[] = {
      {"within rounding", {.within_rounding = true}, kRounding},
      {"beyond it", {.inputs_recorded = true}, kComputation},
      {"with inputs that are not recorded", {}, kResults},
      {"on shards of DTensors", {.inputs_recorded = true, .takes_dtensor = true}, kResults},
      {"a parameter's gradient", {.parameter_gradient = true}, kComputation},
      {"of a collective", {.communicates = true}, Finding(Divergence::CAUSE_COMMUNICATION)},
      {"of a draw", {.draws = true}, Finding(Divergence::CAUSE_RANDOMNESS)},
      {"of a module with an extra call in it", {.made_by_lone_call = true}, kInherited},
      {"slightly, for another argument",
       {.call = {.diverged = true}, .within_rounding = true, .inputs_identical = true},
       kInherited},
      {"no more than its inputs, with another argument",
       {.call = {.diverged = true}, .within_rounding = true},
       kRounding},
      {"later, on the same inputs",
       {.call = kLater, .inputs_identical = true, .inputs_recorded = true, .self_contained = true},
       kComputation},
      {"later, on near inputs",
       {.call = kLater, .inputs_recorded = true, .self_contained = true},
       kInherited},
      {"later, on a mask with the same statistics",
       {.call = kLater,
        .inputs_identical = true,
        .inputs_recorded = true,
        .self_contained = true,
        .vague_inputs = true},
       kInherited},
      {"later and slightly, in a module",
       {.call = kLater, .within_rounding = true, .inputs_recorded = true},
       kInherited},
  };
  for (const auto& [what, facts, ruling] : cases) EXPECT_EQ(RuleOnOutput(facts), ruling) << what;
}

}  // namespace
}  // namespace probe::compare
