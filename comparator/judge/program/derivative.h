// Judges the backward of a custom autograd function against the derivative of its forward.
#pragma once

#include "comparator/judge/judge.h"

namespace probe {

// The recorded call has a part of KIND_FORWARD. Throws CannotJudge, or what torch throws.
Judgement JudgeDerivative(const Recording& recording, const ContentReader& read,
                          const JudgeOptions& options, const v1::Policy::Rule& rule);

}  // namespace probe
