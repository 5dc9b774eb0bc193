// The verdict of a region: a call that brings the programs that say what it should compute.
// docs/compiled.md describes the rules.
#pragma once

#include "comparator/judge/judge.h"

namespace probe {

// `call` has parts. Throws CannotJudge, or what torch throws.
Judgement JudgeRegion(const v1::Call& call, const ContentReader& read, const JudgeOptions& options,
                      const v1::Policy::Rule& rule);

}  // namespace probe
