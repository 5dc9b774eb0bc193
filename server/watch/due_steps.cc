#include "server/watch/due_steps.h"

#include "absl/status/status_macros.h"
#include "common/record/verdict.h"
#include "comparator/rules/policy.h"
#include "server/watch/step_source.h"

namespace probe {
namespace {

using keys::Table;

// Whether the verdict across ranks says more than the one that the call has.
bool Supersedes(const v1::Verdict& across, const v1::Verdict& old) {
  if (old.skip() == v1::SKIP_FILTERED || old.reason() == across.reason()) return false;
  // A rank that seemed to have made no such call may since have sent it.
  if (old.cause() == v1::CAUSE_MISMATCHED_COLLECTIVE) return true;
  // What was checked stays so when its tensors have since been deleted.
  if (across.outcome() == v1::OUTCOME_SKIP) return old.outcome() == v1::OUTCOME_SKIP;
  return !IsFinding(old.outcome()) || IsWorse(across.outcome(), old.outcome());
}

}  // namespace

absl::StatusOr<std::vector<DueSteps::Run>> RunsWithMarks(const Database& database, Table table) {
  std::vector<DueSteps::Run> runs;
  for (bool found = true; std::exchange(found, false);) {
    const uint32_t first = runs.empty() ? 0 : runs.back().id + 1;
    ABSL_RETURN_IF_ERROR(database.Scan(keys::Prefix(table), keys::Prefix(table, first),
                                       [&](std::string_view at, auto) {
                                         runs.push_back({keys::ParseStep(at).first});
                                         found = true;
                                         return false;
                                       }));
  }
  return runs;
}

absl::StatusOr<std::vector<DueSteps::Step>> MarkedSteps(const Database& database, Table table,
                                                        uint32_t run, uint64_t first, size_t most) {
  std::vector<DueSteps::Step> steps;
  ABSL_RETURN_IF_ERROR(database.Scan(keys::Prefix(table, run), keys::Step(table, run, first),
                                     [&](std::string_view at, std::string_view mark) {
                                       steps.push_back(
                                           {keys::ParseStep(at).second, std::string(mark)});
                                       return steps.size() < most;
                                     }));
  return steps;
}

absl::StatusOr<bool> StoreDueSteps::IsOn(const Run& run, uint64_t step) {
  const uint32_t id = run.id;
  ABSL_ASSIGN_OR_RETURN(const std::vector<stored::Attempt> records, reader_.Attempts(id));
  return std::ranges::any_of(records, [&](const stored::Attempt& record) {
    const v1::Attempt& attempt = record.attempt();
    return !attempt.finished() && record.last_step() <= step &&
           presence_.Has({id, attempt.rank(), attempt.attempt()});
  });
}

absl::StatusOr<v1::Policy> StoreDueSteps::PolicyOf(uint32_t run) const {
  ABSL_ASSIGN_OR_RETURN(const stored::Run record, reader_.RunWithId(run));
  v1::Policy policy = policy_();
  policy.MergeFrom(record.policy());
  return policy;
}

absl::Status StoreDueSteps::Revise(const AttemptKey& key, const v1::Call& call,
                                   const v1::Policy& policy, v1::Verdict verdict) {
  ApplyAcceptance(RuleFor(policy, call), verdict);
  return writer_.ReviseVerdict(key, call, verdict,
                               [&](const v1::Verdict& old) { return Supersedes(verdict, old); });
}

absl::StatusOr<bool> StoreDueSteps::Compare(const Run& run, uint64_t step, RankCheck& check,
                                            const absl::Notification& stop) {
  absl::StatusOr<bool> done = CompareStep(run.id, step, check, stop);
  return writer_.deleted().Has(run.id) ? false : std::move(done);
}

absl::StatusOr<bool> StoreDueSteps::CompareStep(uint32_t run, uint64_t step, RankCheck& check,
                                                const absl::Notification& stop) {
  const absl::StatusOr<std::string> mark =
      reader_.database().Get(keys::Step(Table::kDue, run, step));
  if (absl::IsNotFound(mark.status())) return true;
  ABSL_RETURN_IF_ERROR(mark.status());
  ABSL_ASSIGN_OR_RETURN(const auto source, OpenStepSource(reader_, run, step));
  if (source == nullptr) return false;
  ABSL_ASSIGN_OR_RETURN(const v1::Policy policy, PolicyOf(run));
  ABSL_RETURN_IF_ERROR(check.CheckStep(
      *source, step,
      [&](const SourceAttempt& attempt, CallCursor&, const v1::Call& call, v1::Verdict verdict) {
        if (stop.HasBeenNotified()) return absl::CancelledError();
        return Revise({run, attempt.rank, attempt.attempt}, call, policy, std::move(verdict));
      }));
  if (check.compared_weights() > 0) ABSL_RETURN_IF_ERROR(writer_.NoteReplicasCompared(run));
  ABSL_RETURN_IF_ERROR(writer_.ClearDue(run, step, *mark));
  return true;
}

}  // namespace probe
