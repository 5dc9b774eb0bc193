#include "server/watch/rank_comparer.h"

#include "absl/time/clock.h"
#include "query/engine/sharded_source.h"
#include "query/order.h"
#include "query/paged_source.h"
#include "server/log.h"

namespace probe {
namespace {

constexpr absl::Duration kLeastQuiet = absl::Seconds(2);
constexpr size_t kRememberedJobs = 16;
constexpr int kRevisionsInMessage = 2000;

// Shows a PagedSource only those calls of a shard that concern other ranks.
class SharedCalls final : public Queries {
 public:
  explicit SharedCalls(const Queries& shard) : shard_(shard) {}

  absl::Status Answer(const Caller& caller, const Message& request,
                      Reply<Message> reply) const override {
    const auto* read = google::protobuf::DynamicCastMessage<v1::ReadCallsRequest>(&request);
    if (read == nullptr) return shard_.Answer(caller, request, reply);
    v1::ReadSharedCallsRequest shared;
    shared.set_run(read->run());
    *shared.mutable_request() = *read;
    return shard_.Answer(caller, shared, reply);
  }

 private:
  const Queries& shard_;
};

// Compares one step, and carries its verdicts to the shards of their calls. Returns false while one
// of its calls awaits its verdict.
absl::StatusOr<bool> Compare(const StepCheck::Turn& turn, const ShardedRun& run, uint64_t step,
                             RankCheck& check, const Workers& workers) {
  const FanOut& fan_out = turn.fan_out;
  std::map<size_t, SharedCalls> views;
  for (const size_t shard : run.holders()) views.try_emplace(shard, fan_out[shard]);
  v1::ListSharedCallsRequest list;
  list.set_run(run.name());
  list.set_step(step);
  const auto open = [&](size_t shard) -> absl::StatusOr<std::unique_ptr<RunSource>> {
    auto part = std::make_unique<PagedSource>(views.at(shard), fan_out.caller(), run.name());
    ABSL_RETURN_IF_ERROR(fan_out.Stream<v1::ListStepsResponse>(
        shard, list, [&](const auto& page) { return part->Add(page), true; }));
    return part;
  };
  ABSL_ASSIGN_OR_RETURN(auto parts,
                        fan_out.FromEach<std::unique_ptr<RunSource>>(run.holders(), open));
  if (std::ranges::any_of(parts, [](const auto& part) { return part->attempts().empty(); })) {
    return false;
  }

  std::map<size_t, v1::ReviseVerdictsRequest> unsent;
  const auto send = [&](size_t shard) {
    // The shard stays in `unsent`, so that ConcludeStep has it make these durable.
    return fan_out.Ask<v1::Done>(shard, run.Addressed(std::exchange(unsent[shard], {}))).status();
  };
  const auto revise = [&](const SourceAttempt& attempt, CallCursor&, const v1::Call& call,
                          v1::Verdict verdict) {
    if (turn.stop.HasBeenNotified()) return absl::CancelledError();
    const ShardedRun::Location owner = run.Locate(attempt.rank, attempt.attempt).value();
    v1::ReviseVerdictsRequest& request = unsent[owner.shard];
    v1::ReviseVerdictsRequest::Revision& revision = *request.add_revisions();
    revision.mutable_id()->set_rank(attempt.rank);
    revision.mutable_id()->set_attempt(owner.attempt);
    revision.mutable_id()->set_sequence(call.sequence());
    *revision.mutable_verdict() = std::move(verdict);
    return request.revisions_size() < kRevisionsInMessage ? absl::OkStatus() : send(owner.shard);
  };
  const auto send_all = [&] {
    absl::Status status;
    for (const auto& [shard, _] : unsent) status.Update(send(shard));
    return status;
  };
  const std::unique_ptr<RunSource> source = JoinSources(run, std::move(parts), {});
  ABSL_RETURN_IF_ERROR(check.CheckStep(*source, step, revise));
  if (check.met_dtensor_calls()) {
    ABSL_RETURN_IF_ERROR(send_all());
    WorkerDTensorJudge judge(workers, fan_out, run);
    ABSL_ASSIGN_OR_RETURN(const bool decided, CheckDTensorCalls(*source, step, judge, revise));
    if (!decided) {
      ABSL_RETURN_IF_ERROR(send_all());  // Then the calls that have passed are not judged again.
      return false;
    }
  }
  v1::ReviseVerdictsRequest marking;
  marking.set_replicas_compared(check.compared_weights() > 0);
  ABSL_RETURN_IF_ERROR(ConcludeStep(fan_out, run, step, std::move(unsent), marking));
  return true;
}

}  // namespace

absl::StatusOr<StepCheck::Progress> RankComparer::CheckDueSteps(const Turn& turn) {
  v1::GetInventoryRequest request;
  request.set_run(turn.job);
  request.set_check(kind());
  request.set_most_due(kListedSteps);
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::Find(turn.fan_out, request));
  const std::set<uint64_t> steps = run.DueSteps();
  // Beyond that many, a shard whose list was cut short may have earlier steps than another's.
  for (size_t taken = 0; const uint64_t step : steps) {
    if (++taken > kListedSteps) break;
    ABSL_ASSIGN_OR_RETURN(const bool done, CheckStep(turn, step));
    if (!done) return Progress::kWaiting;
  }
  return steps.size() >= kListedSteps ? Progress::kMore : Progress::kDone;
}

absl::StatusOr<bool> RankComparer::CheckStep(const Turn& turn, uint64_t step) {
  absl::MutexLock lock(mu_);
  if (turn.stop.HasBeenNotified()) return false;
  v1::GetInventoryRequest request;
  request.set_run(turn.job);
  request.set_with_attempts(turn.patiently || turn.fan_out.shards().size() > 1);
  request.set_check(kind());
  request.set_first_due(step);
  request.set_most_due(1);
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::Find(turn.fan_out, request));
  if (!run.DueSteps().contains(step)) return true;  // Another thread has just compared it.

  const JobKey key = KeyOf(run);
  if (jobs_.size() == kRememberedJobs && !jobs_.contains(key)) jobs_.erase(jobs_.begin());
  JobState& state = jobs_[key];
  if (turn.patiently && !IsSettled(run, step, state)) return false;
  const absl::Time began = absl::Now();
  ABSL_ASSIGN_OR_RETURN(const bool done, Compare(turn, run, step, state.check, workers_));
  if (done) state.last_took = absl::Now() - began;
  return done;
}

bool RankComparer::IsSettled(const ShardedRun& run, uint64_t step, JobState& state) {
  if (std::ranges::none_of(run.attempts(), [&](const ShardedRun::Attempt& attempt) {
        return attempt.held.connected() && attempt.held.last_step() <= step;
      })) {
    return true;
  }
  std::string marks = absl::StrCat(step);
  for (const size_t shard : run.holders()) {
    if (const v1::DueStep* due = run.DueOn(shard, step)) absl::StrAppend(&marks, " ", due->mark());
  }
  if (std::exchange(state.waiting_for, marks) != marks) state.quiet_since = absl::Now();
  // A long step is compared again after each pause, so the pauses must be longer than that takes.
  return absl::Now() - state.quiet_since > kLeastQuiet + 4 * state.last_took;
}

void RankComparer::Report(const absl::Status& status) {
  LogSparingly(Level::kInfo, "note", absl::StrCat("cannot compare ranks: ", status.message()));
}

}  // namespace probe
