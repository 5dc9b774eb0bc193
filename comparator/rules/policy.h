// Applies the user's v1::Policy.
#pragma once

#include "probe/v1/verdict.pb.h"

namespace probe {

// The policy's rules that match a resolved call, merged into one, with both thresholds set.
v1::Policy::Rule RuleFor(const v1::Policy& policy, const v1::Call& call);

v1::Outcome OutcomeFor(double score, const v1::Policy::Rule& rule);

// Turns a finding into a marked pass, if the rule accepts it.
void ApplyAcceptance(const v1::Policy::Rule& rule, v1::Verdict& verdict);

}  // namespace probe
