// The requests that have the workers replay calls: one to explain it, or a whole run to recheck it.
#include "common/record/record.h"
#include "server/shard/handlers.h"
#include "server/store/chunk_file.h"

namespace probe::shard {

absl::StatusOr<v1::ExplainCallResponse> ExplainCall(Context& context,
                                                    const v1::ExplainCallRequest& request) {
  const CallKey key = CallKey::Of(context.run.id(), request.id());
  ABSL_ASSIGN_OR_RETURN(const v1::Call call, context.reader.Call(key));
  if (!GetsVerdict(call)) {
    return absl::FailedPreconditionError(
        "the call is not an operator or a registered API, so it is not replayed");
  }
  ABSL_ASSIGN_OR_RETURN(const bool removed,
                        TensorsRemoved(context.database, context.run.id(), call));
  if (removed) return absl::FailedPreconditionError(kTensorsRemoved);
  const auto explanation = context.parts.scheduler.Explain(key);
  ABSL_RETURN_IF_ERROR(
      explanation->Wait([&] { return context.caller.Gone(); }, context.parts.worker_problem));
  if (!explanation->answer.has_expectation()) {
    return absl::FailedPreconditionError("the call has no expected values to check against: " +
                                         explanation->answer.verdict().reason());
  }
  v1::ExplainCallResponse response;
  *response.mutable_expectation() = explanation->answer.expectation();
  return response;
}

absl::StatusOr<v1::RecheckResponse> Recheck(Context& context, const v1::RecheckRequest& request) {
  ABSL_ASSIGN_OR_RETURN(ReplaySettings settings, context.parts.reload_settings());
  *context.run.mutable_policy() = request.policy();
  uint64_t kept = 0;
  ABSL_ASSIGN_OR_RETURN(const uint64_t queued,
                        context.parts.scheduler.Recheck(context.run, std::move(settings), &kept));
  v1::RecheckResponse response;
  response.set_kept_calls(kept);
  response.set_queued_calls(queued);
  return response;
}

}  // namespace probe::shard
