#include "server/shard/query_service.h"

#include "absl/status/status_macros.h"
#include "common/completeness/verdict_gaps.h"
#include "common/net/channel.h"
#include "common/record/record.h"
#include "comparator/analysis/diagnosis/first_nan.h"
#include "server/shard/calls.h"
#include "server/shard/diagnosis.h"
#include "server/shard/jobs.h"
#include "server/shard/listing.h"
#include "server/shard/run_export.h"
#include "server/shard/store_source.h"
#include "server/shard/summary.h"
#include "server/shard/unmatched.h"
#include "server/shard/with_run.h"

namespace probe {

grpc::Status QueryService::WithRun(const std::string& name,
                                   absl::FunctionRef<absl::Status(stored::Run&)> answer) const {
  return AnswerForRun(reader_, writer_, name, answer);
}

grpc::Status QueryService::ListRuns(Context*, const v1::ListRunsRequest* request,
                                    v1::ListRunsResponse* response) {
  absl::StatusOr<v1::ListRunsResponse> page = ListStoredJobs(reader_, presence_, *request);
  if (!page.ok()) return ToGrpc(page.status());
  *response = *std::move(page);
  return grpc::Status::OK;
}

grpc::Status QueryService::FindJob(Context*, const v1::FindJobRequest* request,
                                   v1::FindJobResponse* response) {
  absl::StatusOr<v1::FindJobResponse> found = FindStoredJob(reader_, request->run());
  if (!found.ok()) return ToGrpc(found.status());
  *response = *std::move(found);
  return grpc::Status::OK;
}

absl::Status QueryService::AddUnmatchedLists(uint32_t run, v1::GetSummaryResponse& summary) const {
  // A job that goes on may yet make such calls.
  if (std::ranges::any_of(summary.attempts(), &v1::Attempt::connected) ||
      summary.counts().pending() > 0) {
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(*summary.mutable_unmatched_lists(),
                        UnmatchedLists(reader_, run, scheduler_.settings()));
  return absl::OkStatus();
}

grpc::Status QueryService::GetSummary(Context*, const v1::GetSummaryRequest* request,
                                      v1::GetSummaryResponse* response) {
  return WithRun(request->run(), [&](const stored::Run& run) -> absl::Status {
    if (request->compare_ranks() && comparer_)
      ABSL_RETURN_IF_ERROR(comparer_->CompareNow({run.id()}));
    // Counted first: the verdicts of a step that is no longer due are then in the totals.
    ABSL_ASSIGN_OR_RETURN(const auto due_before, due_.List({run.id()}));
    ABSL_ASSIGN_OR_RETURN(*response, Summarise(reader_, presence_, run.id(), request->filter()));
    ABSL_ASSIGN_OR_RETURN(const auto due_after, due_.List({run.id()}));
    response->set_uncompared_steps(std::max(due_before.size(), due_after.size()));
    ABSL_ASSIGN_OR_RETURN(const StoreReader::Tickets tickets, reader_.QueueEnds());
    response->set_newest_ticket(tickets.newest);
    response->set_oldest_pending_ticket(tickets.oldest_pending);
    response->set_worker_problem(options_.worker_problem());
    ABSL_RETURN_IF_ERROR(AddUnmatchedLists(run.id(), *response));
    *response->mutable_completeness() = CompletenessOf(*response, request->filter());
    return absl::OkStatus();
  });
}

grpc::Status QueryService::ListResults(Context*, const v1::ListResultsRequest* request,
                                       v1::ListResultsResponse* response) {
  return WithRun(request->run(), [&](const stored::Run& run) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(*response, ListPage(reader_, run.id(), *request));
    return absl::OkStatus();
  });
}

grpc::Status QueryService::GetCall(Context*, const v1::GetCallRequest* request,
                                   v1::GetCallResponse* response) {
  return WithRun(request->run(), [&](const stored::Run& run) -> absl::Status {
    const CallKey key = CallKey::Of(run.id(), request->id());
    v1::Result& result = *response->mutable_result();
    ABSL_ASSIGN_OR_RETURN(*response->mutable_call(), reader_.Call(key));
    ABSL_ASSIGN_OR_RETURN(result, reader_.Describe(key.attempt, response->call()));
    if (GetsVerdict(response->call())) {
      ABSL_ASSIGN_OR_RETURN(*result.mutable_verdict(), reader_.Verdict(key));
    }
    ABSL_ASSIGN_OR_RETURN(const auto stack, reader_.Stack(key.attempt, response->call().frame()));
    ABSL_ASSIGN_OR_RETURN(const stored::Attempt record, reader_.Attempt(key.attempt));
    response->mutable_stack()->Add(stack.begin(), stack.end());
    *response->mutable_environment() = record.attempt().environment();
    ABSL_ASSIGN_OR_RETURN(const bool removed,
                          TensorsRemoved(reader_.database(), run.id(), response->call()));
    response->set_tensors_removed(removed);
    return absl::OkStatus();
  });
}

grpc::Status QueryService::ReadCalls(Context*, const v1::ReadCallsRequest* request,
                                     grpc::ServerWriter<v1::ReadCallsResponse>* stream) {
  return WithRun(request->run(), [&](const stored::Run& run) {
    return ReadCallPages(reader_, run.id(), *request,
                         [&](const v1::ReadCallsResponse& page) { return stream->Write(page); });
  });
}

grpc::Status QueryService::ListSteps(Context*, const v1::ListStepsRequest* request,
                                     grpc::ServerWriter<v1::ListStepsResponse>* stream) {
  return WithRun(request->run(), [&](const stored::Run& run) {
    return ListStoredSteps(reader_, presence_, run.id(), request->filter(),
                           [&](const v1::ListStepsResponse& page) { return stream->Write(page); });
  });
}

grpc::Status QueryService::Compare(Context* context, const v1::CompareRequest* request,
                                   grpc::ServerWriter<v1::CompareResponse>* stream) {
  // Before the wait for a turn.
  absl::Status found = reader_.FindRun(request->tested()).status();
  found.Update(reader_.FindRun(request->reference()).status());
  if (!found.ok()) return ToGrpc(found);
  const auto open = [&](const std::string& name,
                        const v1::Filter& filter) -> absl::StatusOr<std::unique_ptr<RunSource>> {
    ABSL_ASSIGN_OR_RETURN(const stored::Run run, reader_.FindRun(name));
    return OpenStoreSource(reader_, presence_, run, filter);
  };
  return ToGrpc(comparisons_.Run(*request, open, [&](const v1::CompareResponse& response) {
    return !context->IsCancelled() && stream->Write(response);
  }));
}

grpc::Status QueryService::ReadChunks(Context*, const v1::ReadChunksRequest* request,
                                      grpc::ServerWriter<v1::ReadChunksResponse>* stream) {
  return WithRun(request->run(), [&](const stored::Run& run) {
    return reader_.ReadChunks(run.id(), request->digests(), [&](StoreReader::Chunks& chunks) {
      v1::ReadChunksResponse response;
      response.mutable_chunks()->Swap(&chunks);
      return stream->Write(response);
    });
  });
}

grpc::Status QueryService::ExportRun(Context*, const v1::ExportRunRequest* request,
                                     grpc::ServerWriter<v1::UploadRequest>* stream) {
  return WithRun(request->run(), [&](const stored::Run& run) {
    return ExportStreams(reader_, run,
                         [&](const v1::UploadRequest& next) { return stream->Write(next); });
  });
}

grpc::Status QueryService::ExplainCall(Context* context, const v1::ExplainCallRequest* request,
                                       v1::ExplainCallResponse* response) {
  return WithRun(request->run(), [&](const stored::Run& run) -> absl::Status {
    const CallKey key = CallKey::Of(run.id(), request->id());
    ABSL_ASSIGN_OR_RETURN(const v1::Call call, reader_.Call(key));
    if (!GetsVerdict(call)) {
      return absl::FailedPreconditionError(
          "the call is not an operator or a registered API, so it is not replayed");
    }
    ABSL_ASSIGN_OR_RETURN(const bool removed, TensorsRemoved(reader_.database(), run.id(), call));
    if (removed) return absl::FailedPreconditionError(kTensorsRemoved);
    const auto explanation = scheduler_.Explain(key);
    // A worker that has just died is back well within this.
    constexpr int kPatience = 100;
    for (int idle = 0;
         !explanation->done.WaitForNotificationWithTimeout(absl::Milliseconds(200));) {
      if (context->IsCancelled()) return absl::CancelledError();
      const std::string problem = options_.worker_problem();
      idle = problem.empty() ? 0 : idle + 1;
      if (idle > kPatience) return absl::FailedPreconditionError(problem);
    }
    if (!explanation->answer.has_expectation()) {
      return absl::FailedPreconditionError("the call has no expected values to check against: " +
                                           explanation->answer.verdict().reason());
    }
    *response->mutable_expectation() = explanation->answer.expectation();
    return absl::OkStatus();
  });
}

grpc::Status QueryService::Recheck(Context*, const v1::RecheckRequest* request,
                                   v1::RecheckResponse* response) {
  return WithRun(request->run(), [&](stored::Run& run) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(ReplaySettings settings, options_.reload_settings());
    *run.mutable_policy() = request->policy();
    uint64_t kept = 0;
    ABSL_ASSIGN_OR_RETURN(const uint64_t queued,
                          scheduler_.Recheck(run, std::move(settings), &kept));
    response->set_kept_calls(kept);
    response->set_queued_calls(queued);
    return absl::OkStatus();
  });
}

grpc::Status QueryService::FindFirstNan(Context* context, const v1::FindFirstNanRequest* request,
                                        v1::FindFirstNanResponse* response) {
  return WithRun(request->run(), [&](const stored::Run& run) {
    return DiagnoseRun(
        reader_, presence_, run, request->extent(), probe::FindFirstNan,
        [&] { return context->IsCancelled(); }, *response);
  });
}

grpc::Status QueryService::CheckRanks(Context* context, const v1::CheckRanksRequest* request,
                                      v1::CheckRanksResponse* response) {
  return WithRun(request->run(), [&](const stored::Run& run) {
    return DiagnoseRun(
        reader_, presence_, run, request->extent(), probe::CheckRanks,
        [&] { return context->IsCancelled(); }, *response);
  });
}

grpc::Status QueryService::ControlRun(Context*, const v1::ControlRunRequest* request,
                                      v1::ControlRunResponse* response) {
  return WithRun(request->run(), [&](const stored::Run& run) -> absl::Status {
    const v1::Control& order = request->control();
    if (!(order.budget() >= 0 && order.budget() <= 1) || !v1::Control::Mode_IsValid(order.mode())) {
      return absl::InvalidArgumentError("an order needs a known mode, and a budget from 0 to 1");
    }
    const auto connected = [this](const AttemptKey& key) { return presence_.Has(key); };
    ABSL_ASSIGN_OR_RETURN(const uint32_t ranks, writer_.GiveOrder(run.id(), order, connected));
    if (ranks == 0) {
      return absl::FailedPreconditionError(
          absl::StrCat(order.ranks().empty() ? "no rank of the run" : "none of those ranks",
                       " is connected with a client that takes orders"));
    }
    response->set_ranks(ranks);
    return absl::OkStatus();
  });
}

}  // namespace probe
