// Holds what a region computed against one of its programs.
#pragma once

#include "comparator/judge/program/checker.h"

namespace probe {

struct WalkOptions {
  ProgramChecker::Options checker;
  enum class Cutting {
    kWhereNear,   // At each call whose operands are near those of a node.
    kLoosely,     // Also at those that are merely the nearest, which finds where a fault began.
    kWhereNeeded  // Only at those that cannot be computed.
  };
  Cutting cutting = Cutting::kWhereNear;
  bool with_eager = false;  // Also run the program in the job's own dtypes, to compare the errors.
};

struct Walked {
  ProgramVerdict verdict;
  bool could_cut_loosely = false;
};

// Runs the part's program once, in float64, and checks the operands of the calls that it is cut at
// and then its outputs. It stops at the first failure. Throws CannotJudge if the program or one of
// the region's tensors cannot be read.
Walked WalkProgram(const v1::Part& part, const Recording& recording, const ContentReader& read,
                   const JudgeOptions& judge_options, const v1::Policy::Rule& rule,
                   const WalkOptions& options);

}  // namespace probe
