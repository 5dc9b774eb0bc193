#include "server/ranks/rank_comparer.h"

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/verdict.h"
#include "comparator/policy.h"
#include "server/log.h"
#include "server/ranks/step_source.h"

namespace probe {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(200);
constexpr absl::Duration kLeastQuiet = absl::Seconds(2);
constexpr absl::Duration kRetry = absl::Seconds(10);
constexpr size_t kListedSteps = 1000;
constexpr size_t kRememberedRuns = 16;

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

RankComparer::RankComparer(const StoreReader& reader, StoreWriter& writer, const Presence& presence,
                           std::function<v1::Policy()> policy)
    : reader_(reader),
      writer_(writer),
      presence_(presence),
      policy_(std::move(policy)),
      thread_([this] { Run(); }) {}

RankComparer::~RankComparer() {
  stop_.Notify();
  thread_.join();
}

void RankComparer::Run() {
  std::optional<uint64_t> done_at;
  std::string problem;
  for (absl::Duration pause = kPoll; !stop_.WaitForNotificationWithTimeout(pause);) {
    const uint64_t marks = writer_.steps_marked();
    if (done_at == marks) continue;
    const absl::StatusOr<bool> done = CompareAll();
    if (done.value_or(false)) done_at = marks;
    pause = done.ok() ? kPoll : kRetry;
    const std::string message(done.status().message());
    if (std::exchange(problem, message) != message && !message.empty()) {
      Log("cannot compare ranks: ", message);
    }
  }
}

absl::StatusOr<std::vector<RankComparer::Due>> RankComparer::ListDue(uint32_t& run) const {
  std::vector<Due> steps;
  ABSL_RETURN_IF_ERROR(reader_.database().Scan(keys::Prefix(keys::Table::kDue),
                                               keys::Prefix(keys::Table::kDue, run),
                                               [&](std::string_view at, std::string_view mark) {
                                                 const auto [of, step] = keys::ParseStep(at);
                                                 if (!steps.empty() && of != run) return false;
                                                 run = of;
                                                 steps.push_back({step, std::string(mark)});
                                                 return steps.size() < kListedSteps;
                                               }));
  return steps;
}

absl::StatusOr<uint32_t> RankComparer::DueSteps(uint32_t run) const {
  uint32_t steps = 0;
  ABSL_RETURN_IF_ERROR(reader_.database().Scan(keys::Prefix(keys::Table::kDue, run), "",
                                               [&](auto, auto) { return ++steps < kListedSteps; }));
  return steps;
}

absl::StatusOr<bool> RankComparer::CompareAll() {
  bool all_done = true;
  absl::Status status;
  for (uint32_t run = 0; !stop_.HasBeenNotified(); ++run) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Due> steps, ListDue(run));
    if (steps.empty()) break;
    // One run's trouble must not hold up the others.
    const absl::StatusOr<bool> done = CompareSteps(run, steps, /*patiently=*/true);
    if (!writer_.deleted().Has(run)) status.Update(done.status());
    all_done = all_done && done.value_or(false) && steps.size() < kListedSteps;
  }
  return status.ok() ? absl::StatusOr<bool>(all_done) : status;
}

absl::Status RankComparer::CompareNow(uint32_t run) {
  for (bool more = true; more;) {
    uint32_t found = run;
    ABSL_ASSIGN_OR_RETURN(const std::vector<Due> steps, ListDue(found));
    if (found != run) break;
    ABSL_ASSIGN_OR_RETURN(more, CompareSteps(run, steps, /*patiently=*/false));
    more = more && steps.size() == kListedSteps;
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> RankComparer::CompareSteps(uint32_t run, const std::vector<Due>& steps,
                                                bool patiently) {
  for (const Due& due : steps) {
    absl::MutexLock lock(mu_);
    if (stop_.HasBeenNotified()) return false;
    if (runs_.size() == kRememberedRuns && !runs_.contains(run)) runs_.erase(runs_.begin());
    RunState& state = runs_[run];
    if (patiently) {
      ABSL_ASSIGN_OR_RETURN(const bool settled, IsSettled(run, due, state));
      if (!settled) return false;
    }
    ABSL_ASSIGN_OR_RETURN(const bool done, CompareStep(run, due, state));
    if (!done) return false;
  }
  return true;
}

absl::StatusOr<bool> RankComparer::IsSettled(uint32_t run, const Due& due, RunState& state) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<stored::Attempt> records, reader_.Attempts(run));
  const bool on_it = std::ranges::any_of(records, [&](const stored::Attempt& record) {
    const v1::Attempt& attempt = record.attempt();
    return !attempt.finished() && record.last_step() <= due.step &&
           presence_.Has({run, attempt.rank(), attempt.attempt()});
  });
  if (!on_it) return true;
  if (state.waiting.step != due.step || state.waiting.mark != due.mark) {
    state.waiting = due;
    state.quiet_since = absl::Now();
  }
  // A long step is compared again after each pause, so the pauses must be longer than that takes.
  return absl::Now() - state.quiet_since > kLeastQuiet + 4 * state.last_took;
}

absl::StatusOr<bool> RankComparer::CompareStep(uint32_t run, const Due& due, RunState& state) {
  // The other thread may have just done it.
  const absl::StatusOr<std::string> mark =
      reader_.database().Get(keys::Step(keys::Table::kDue, run, due.step));
  if (absl::IsNotFound(mark.status())) return true;
  ABSL_RETURN_IF_ERROR(mark.status());
  const absl::Time began = absl::Now();
  ABSL_ASSIGN_OR_RETURN(const auto source, OpenStepSource(reader_, run, due.step));
  if (source == nullptr) return false;
  ABSL_ASSIGN_OR_RETURN(const stored::Run record, reader_.RunWithId(run));
  v1::Policy policy = policy_();
  policy.MergeFrom(record.policy());
  ABSL_RETURN_IF_ERROR(state.check.CheckStep(
      *source, due.step,
      [&](const SourceAttempt& attempt, CallCursor&, const v1::Call& call, v1::Verdict verdict) {
        if (stop_.HasBeenNotified()) return absl::CancelledError();
        ApplyAcceptance(RuleFor(policy, call), verdict);
        return writer_.ReviseVerdict(
            {run, attempt.rank, attempt.attempt}, call, verdict,
            [&](const v1::Verdict& old) { return Supersedes(verdict, old); });
      }));
  state.last_took = absl::Now() - began;
  ABSL_RETURN_IF_ERROR(writer_.ClearDue(run, due.step, *mark));
  return true;
}

}  // namespace probe
