// The store's side of the checks that compare a step across ranks. It gives out the step's shared
// calls and readings, and takes in the verdicts and alerts that the checks find.
#include "common/record/across_ranks.h"
#include "common/record/verdict.h"
#include "comparator/rules/policy.h"
#include "server/shard/handlers.h"
#include "server/store/alert_keys.h"

namespace probe::shard {
namespace {

// Whether the verdict across ranks says more than the one that the call has.
bool Supersedes(const v1::Verdict& across, const v1::Verdict& old) {
  if (old.skip() == v1::SKIP_FILTERED || old.reason() == across.reason()) return false;
  // A rank that seemed to have made no such call may since have sent it.
  if (old.cause() == v1::CAUSE_MISMATCHED_COLLECTIVE) return true;
  // Likewise, a DTensor call may since have turned out to have other counterparts.
  if (IsNotJoined(across) && IsFinding(old.outcome())) return true;
  // What was checked stays so when its tensors have since been deleted.
  if (across.outcome() == v1::OUTCOME_SKIP) return old.outcome() == v1::OUTCOME_SKIP;
  return !IsFinding(old.outcome()) || IsWorse(across.outcome(), old.outcome());
}

}  // namespace

absl::StatusOr<v1::Done> CompareNow(Context& context, const v1::CompareNowRequest& request) {
  ABSL_RETURN_IF_ERROR(context.parts.compare_now(request));
  return v1::Done();
}

absl::Status ListSharedCalls(Context& context, const v1::ListSharedCallsRequest& request,
                             Reply<v1::ListStepsResponse> reply) {
  const uint32_t run = context.run.id();
  // Read first: an attempt that has gone on by now has all of the step in the index.
  ABSL_ASSIGN_OR_RETURN(auto attempts, context.reader.Attempts(run));
  std::map<AttemptKey, v1::ListStepsResponse::Step> spans;
  bool judged = true;
  ABSL_RETURN_IF_ERROR(context.database.Scan(
      keys::Step(keys::Table::kShared, run, request.step()), "",
      [&](std::string_view at, auto) -> absl::StatusOr<bool> {
        const CallKey key = keys::ParseShared(at);
        v1::ListStepsResponse::Step& span = spans[key.attempt];
        span.set_step(request.step());
        // Sequence 0 says only that the attempt has the step, and leaves the span empty.
        if (span.last_sequence() == 0) span.set_first_sequence(std::max<uint64_t>(key.sequence, 1));
        span.set_last_sequence(key.sequence);
        if (key.sequence == 0) return true;
        ABSL_ASSIGN_OR_RETURN(const v1::Verdict verdict, context.reader.Verdict(key));
        return judged = verdict.outcome() != v1::OUTCOME_PENDING;
      }));
  if (!judged) return absl::OkStatus();
  for (stored::Attempt& record : attempts) {
    v1::ListStepsResponse page;
    const v1::Attempt& attempt = *page.mutable_attempt() = std::move(*record.mutable_attempt());
    const auto span = spans.find({run, attempt.rank(), attempt.attempt()});
    if (span != spans.end()) *page.add_steps() = span->second;
    if (record.last_step() > request.step()) page.add_steps()->set_step(record.last_step());
    ABSL_RETURN_IF_ERROR(Send(reply, page));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::ReadCallsResponse> ReadSharedCalls(Context& context,
                                                      const v1::ReadSharedCallsRequest& shared) {
  const v1::ReadCallsRequest& request = shared.request();
  if (request.steps_size() != 1) return absl::InvalidArgumentError("one step is needed");
  const AttemptKey attempt{context.run.id(), request.rank(), request.attempt()};
  const std::string first = keys::Shared({attempt, request.first_sequence()}, request.steps(0));
  v1::ReadCallsResponse page;
  size_t bytes = 0;
  const auto visit = [&](std::string_view at, auto) -> absl::StatusOr<bool> {
    const CallKey key = keys::ParseShared(at);
    if (key.sequence > request.last_sequence()) return false;
    v1::Call& call = *page.add_calls();
    ABSL_ASSIGN_OR_RETURN(call, context.reader.Call(key));
    bytes += call.ByteSizeLong();
    return bytes < request.page_bytes();
  };
  ABSL_RETURN_IF_ERROR(
      context.database.Scan(first.substr(0, first.size() - sizeof(uint64_t)), first, visit));
  return page;
}

absl::StatusOr<v1::Done> ReviseVerdicts(Context& context,
                                        const v1::ReviseVerdictsRequest& request) {
  const uint32_t run = context.run.id();
  v1::Policy policy = context.parts.scheduler.settings().policy;
  policy.MergeFrom(context.run.policy());
  for (const v1::ReviseVerdictsRequest::Revision& revision : request.revisions()) {
    const CallKey key = CallKey::Of(run, revision.id());
    ABSL_ASSIGN_OR_RETURN(const v1::Call call, context.reader.Call(key));
    v1::Verdict verdict = revision.verdict();
    ApplyAcceptance(RuleFor(policy, call), verdict);
    ABSL_RETURN_IF_ERROR(context.writer.ReviseVerdict(
        key.attempt, call, verdict,
        [&](const v1::Verdict& old) { return Supersedes(verdict, old); }));
  }
  if (request.replicas_compared()) ABSL_RETURN_IF_ERROR(context.writer.NoteReplicasCompared(run));
  if (request.has_compared()) {
    ABSL_RETURN_IF_ERROR(
        context.writer.ClearDue(run, request.compared().step(), request.compared().mark()));
  }
  if (request.durable()) ABSL_RETURN_IF_ERROR(context.writer.Sync());
  return v1::Done();
}

absl::Status ReadReadings(Context& context, const v1::ReadReadingsRequest& request,
                          Reply<v1::Call> reply) {
  v1::Call call;
  for (const v1::CallId& attempt : request.attempts()) {
    const AttemptKey key = CallKey::Of(context.run.id(), attempt).attempt;
    const auto visit = [&](auto, std::string_view value) -> absl::StatusOr<bool> {
      ABSL_RETURN_IF_ERROR(ParseStored(value, call));
      // Only the readings that are compared across ranks need the text of their names.
      if (call.monitoring().has_peer_threshold()) {
        ABSL_RETURN_IF_ERROR(context.reader.Resolve(key, call));
      }
      ABSL_RETURN_IF_ERROR(Send(reply, call));
      return true;
    };
    ABSL_RETURN_IF_ERROR(context.database.Scan(keys::Monitoring(key, request.step()), "", visit));
    v1::Call end;
    ABSL_RETURN_IF_ERROR(Send(reply, end));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Done> RecordOutliers(Context& context,
                                        const v1::RecordOutliersRequest& request) {
  const uint32_t run = context.run.id();
  std::vector<KeyedAlert> alerts;
  for (const auto& outlier : request.outliers()) {
    const v1::RaisedAlert& alert = outlier.alert();
    const std::optional<std::string> key =
        keys::SameAlertOf({run, alert.rank(), alert.attempt()}, outlier.key());
    if (!key) return absl::InvalidArgumentError("an alert's key is malformed");
    alerts.push_back({*key, alert});
  }
  ABSL_RETURN_IF_ERROR(context.writer.RecordRankOutliers(run, request.compared().step(),
                                                         request.compared().mark(), alerts));
  if (request.durable()) ABSL_RETURN_IF_ERROR(context.writer.Sync());
  return v1::Done();
}

}  // namespace probe::shard
