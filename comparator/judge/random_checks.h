// Checks what can be checked of a random call, without ever drawing again.
#pragma once

#include "comparator/judge/recording.h"
#include "comparator/judge/traits.h"

namespace probe {

// Ranges, distributions, and dropout's result given its own mask. A sound generator fails a test of
// its distribution about once in 10^12 calls. Throws CannotJudge for an operator that it does not
// know.
v1::Verdict JudgeRandom(const Recording& recording, const Traits& traits,
                        const v1::Policy::Rule& rule);

}  // namespace probe
