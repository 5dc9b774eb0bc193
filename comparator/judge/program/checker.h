// Judges the checks of one program as they come up.
//
// Nearly all of them pass within the allowance that needs no sensitivity, and cost one look. The
// others are gathered into pieces, which the judge examines as it does any call.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comparator/judge/program/dataflow.h"

namespace probe {

// What came of the checks of one program.
struct ProgramVerdict {
  // For the first of the worst checks, if one is a finding.
  std::optional<Judgement> finding;
  uint32_t wrong_position = 0;  // Of that check's tensor, in the region's.
  double score = 0;
  int checked = 0;
  // Checks that were not made, by why. Those that depend on a random draw are no gap.
  int unchecked = 0;
  int random = 0;
  std::optional<CannotJudge> why_unchecked;
  // The errors of the job's values and of an eager run's, each relative to the exact value and
  // summed over `compared` checks.
  double own_errors = 0;
  double eager_errors = 0;
  int compared = 0;

  bool failed() const { return finding && finding->verdict.outcome() == v1::OUTCOME_FAIL; }
};

class ProgramChecker {
 public:
  struct Options {
    std::string description;  // Of the program.
    bool gradients = false;   // See Chain::may_stay_finite.
    // The compiler adds no 16-bit value to those of the program, as it does to Dynamo's graph.
    bool has_every_rounding = false;
    bool whole = false;  // All checks go into one piece, whether or not they are in doubt.
  };

  // The references must outlive this. `recording` is the region's.
  ProgramChecker(const Recording& recording, const ContentReader& read, const Dataflow& dataflow,
                 const JudgeOptions& judge_options, const v1::Policy::Rule& rule, Options options);

  // `exact` is the value in float64, and `eager` in the job's own dtypes; that may be undefined.
  void Add(Check check, const at::Tensor& exact, const at::Tensor& eager);
  void AddUnchecked(const CannotJudge& why);
  // For a finding that needs no allowance.
  void AddFailure(const Check& check, v1::Cause cause, const std::string& problem);

  bool failed() const { return verdict_.failed(); }
  ProgramVerdict Finish();

 private:
  std::optional<v1::Errors> PassesAtOnce(const Check& check, const at::Tensor& actual,
                                         const at::Tensor& exact) const;
  bool MayNotLean(const Chain& chain) const;
  void JudgeDoubtful();
  void JudgeTogether(const std::vector<Check>& checks, const Chain& chain);
  void Keep(const Check& check, Judgement judgement);

  const Recording& recording_;
  const ContentReader& read_;
  const Dataflow& dataflow_;
  const JudgeOptions& judge_options_;
  const v1::Policy::Rule& rule_;
  const Options options_;
  std::vector<Check> doubtful_;
  int64_t doubtful_elements_ = 0;
  int finding_moment_ = 0;
  ProgramVerdict verdict_;
};

}  // namespace probe
