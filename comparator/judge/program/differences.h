// Judges the backward of a custom function whose forward is opaque, by the finite differences that
// the job took of that forward. See v1::Part::KIND_DIFFERENCE.
#pragma once

#include <optional>

#include "comparator/judge/recording.h"

namespace probe {

// Nothing if the call has no differences.
std::optional<v1::Verdict> JudgeByDifferences(const Recording& recording,
                                              const v1::Policy::Rule& rule);

// What a finding calls the gradient of that input of a custom function.
std::string GradientName(const v1::Call& call, int input);

}  // namespace probe
