#include "web/step_verdicts.h"

#include "cli/terminal/findings.h"

namespace probe::ui {

absl::StatusOr<StepVerdicts> VerdictsOfStep(const Request& request, const Subject& subject,
                                            uint32_t rank, uint32_t attempt, uint64_t step) {
  StepVerdicts verdicts;
  if (!subject.has_verdicts()) return verdicts;
  ABSL_ASSIGN_OR_RETURN(const auto summary, subject.connection.Summary(subject.run, {}));
  const v1::Attempt& maker = AttemptOf(summary, rank, attempt);
  // The pending calls are read first, so that one which is judged meanwhile is not missed.
  for (const std::vector<v1::Outcome>& outcomes :
       {std::vector{v1::OUTCOME_PENDING},
        {v1::OUTCOME_FAIL, v1::OUTCOME_WARN, v1::OUTCOME_SKIP, v1::OUTCOME_PASS}}) {
    v1::ListResultsRequest list;
    list.set_run(subject.run);
    v1::Filter& filter = *list.mutable_filter();
    filter.add_ranks(rank);
    filter.add_attempts(attempt);
    filter.add_steps(step);
    for (const v1::Outcome outcome : outcomes) filter.add_outcomes(outcome);
    const auto note = [&](const v1::Result& result) {
      verdicts[result.id().sequence()] = graph::VerdictOf(
          result.verdict(), GapOfSkip(result, maker) != v1::Completeness::KIND_UNSPECIFIED);
      return true;
    };
    ABSL_RETURN_IF_ERROR(subject.connection.ForEachResult(list, note, request.caller()));
  }
  return verdicts;
}

}  // namespace probe::ui
