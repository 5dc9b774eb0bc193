// Holds the outputs of a checkpoint's recomputation against those of its forward pass.
#pragma once

#include "comparator/judge/recording.h"
#include "probe/v1/verdict.pb.h"

namespace probe {

// `part` is the call's of KIND_RECOMPUTED. Throws CannotJudge if a tensor cannot be read.
v1::Verdict JudgeRecomputed(const Recording& recording, const v1::Part& part,
                            const v1::Policy::Rule& rule);

}  // namespace probe
