#include "server/cluster/query_service.h"

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "comparator/analysis/diagnosis/first_nan.h"
#include "server/cluster/cluster_source.h"
#include "server/cluster/due_steps.h"
#include "server/cluster/jobs.h"
#include "server/cluster/listing.h"
#include "server/cluster/summary.h"
#include "server/shard/diagnosis.h"

namespace probe {
namespace {

// Also gives `request` the name of the job that it means.
template <typename Request>
absl::StatusOr<ClusterRun::Attempt> FindAttempt(FanOut& fan_out, Request& request, uint32_t rank,
                                                uint32_t attempt) {
  ABSL_ASSIGN_OR_RETURN(const ClusterRun run, ClusterRun::Find(fan_out, request.run(), {&rank, 1}));
  request.set_run(run.name());
  if (const ClusterRun::Attempt* found = run.FindAttempt(rank, attempt)) return *found;
  return absl::NotFoundError(absl::StrCat("the run has no attempt ", attempt, " of rank ", rank));
}

// Puts a request about one call to the server that has it.
template <typename Response, typename Request>
absl::StatusOr<Response> AskAboutCall(FanOut& fan_out, Request request) {
  ABSL_ASSIGN_OR_RETURN(const ClusterRun::Attempt attempt,
                        FindAttempt(fan_out, request, request.id().rank(), request.id().attempt()));
  request.mutable_id()->set_attempt(attempt.held.attempt());
  return fan_out.Ask<Response>(attempt.server, request);
}

absl::StatusOr<ClusterRun> FindRun(FanOut& fan_out, const std::string& name,
                                   const v1::Filter& filter) {
  return ClusterRun::Find(fan_out, name, filter.ranks());
}

// `diagnose` is FindFirstNan or CheckRanks.
template <typename Request, typename Response, typename Diagnose>
grpc::Status DiagnoseClusterRun(Peers& peers, grpc::ServerContext* context, const Request& request,
                                Diagnose diagnose, Response& response) {
  return Inquire(peers, context, [&](FanOut& fan_out) -> absl::Status {
    const v1::Filter filter = FilterOf(request.extent());
    ABSL_ASSIGN_OR_RETURN(const ClusterRun run, FindRun(fan_out, request.run(), filter));
    ABSL_ASSIGN_OR_RETURN(const auto source, OpenClusterSource(fan_out, run, filter));
    ABSL_ASSIGN_OR_RETURN(response, diagnose(*source, [&] { return context->IsCancelled(); }));
    return absl::OkStatus();
  });
}

}  // namespace

grpc::Status ClusterQueryService::ListRuns(Context* context, const v1::ListRunsRequest* request,
                                           v1::ListRunsResponse* response) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(*response, GatherRuns(fan_out, *request));
    return absl::OkStatus();
  });
}

grpc::Status ClusterQueryService::FindJob(Context* context, const v1::FindJobRequest* request,
                                          v1::FindJobResponse* response) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(*response, GatherJobs(fan_out, request->run()));
    return absl::OkStatus();
  });
}

grpc::Status ClusterQueryService::GetSummary(Context* context, const v1::GetSummaryRequest* request,
                                             v1::GetSummaryResponse* response) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    if (request->compare_ranks()) {
      ABSL_RETURN_IF_ERROR(AskToCompare(fan_out, request->run(), /*monitoring=*/false));
    }
    ABSL_ASSIGN_OR_RETURN(*response, GatherSummary(fan_out, *request));
    return absl::OkStatus();
  });
}

grpc::Status ClusterQueryService::ListResults(Context* context,
                                              const v1::ListResultsRequest* request,
                                              v1::ListResultsResponse* response) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(*response, GatherResults(fan_out, *request));
    return absl::OkStatus();
  });
}

grpc::Status ClusterQueryService::GetCall(Context* context, const v1::GetCallRequest* request,
                                          v1::GetCallResponse* response) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(*response, AskAboutCall<v1::GetCallResponse>(fan_out, *request));
    response->mutable_result()->mutable_id()->set_attempt(request->id().attempt());
    return absl::OkStatus();
  });
}

grpc::Status ClusterQueryService::ExplainCall(Context* context,
                                              const v1::ExplainCallRequest* request,
                                              v1::ExplainCallResponse* response) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(*response, AskAboutCall<v1::ExplainCallResponse>(fan_out, *request));
    return absl::OkStatus();
  });
}

grpc::Status ClusterQueryService::ReadCalls(Context* context, const v1::ReadCallsRequest* request,
                                            grpc::ServerWriter<v1::ReadCallsResponse>* stream) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    v1::ReadCallsRequest own = *request;
    ABSL_ASSIGN_OR_RETURN(const ClusterRun::Attempt attempt,
                          FindAttempt(fan_out, own, own.rank(), own.attempt()));
    own.set_attempt(attempt.held.attempt());
    return fan_out.Stream<v1::ReadCallsResponse>(
        attempt.server, own, [&](const auto& page) { return stream->Write(page); });
  });
}

grpc::Status ClusterQueryService::ListSteps(Context* context, const v1::ListStepsRequest* request,
                                            grpc::ServerWriter<v1::ListStepsResponse>* stream) {
  using Pages = std::vector<v1::ListStepsResponse>;
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const ClusterRun run,
                          FindRun(fan_out, request->run(), request->filter()));
    v1::ListStepsRequest own = run.Addressed(*request);
    *own.mutable_filter() = run.Widened(request->filter());
    const auto ask = [&](size_t server) -> absl::StatusOr<Pages> {
      Pages pages;
      ABSL_RETURN_IF_ERROR(fan_out.Stream<v1::ListStepsResponse>(server, own, [&](auto& page) {
        v1::Attempt& attempt = *page.mutable_attempt();
        attempt.set_attempt(run.Shown(server, attempt.rank(), attempt.attempt()));
        if (Chosen(request->filter().attempts(), attempt.attempt()))
          pages.push_back(std::move(page));
        return true;
      }));
      return pages;
    };
    ABSL_ASSIGN_OR_RETURN(const auto parts, fan_out.FromEach<Pages>(run.holders(), ask));
    std::multimap<std::pair<uint32_t, uint32_t>, const v1::ListStepsResponse*> ordered;
    for (const Pages& part : parts) {
      for (const v1::ListStepsResponse& page : part) {
        ordered.emplace(std::pair(page.attempt().rank(), page.attempt().attempt()), &page);
      }
    }
    for (const auto& [attempt, page] : ordered) {
      if (!stream->Write(*page)) return absl::CancelledError("the reader has gone");
    }
    return absl::OkStatus();
  });
}

grpc::Status ClusterQueryService::ReadChunks(Context* context, const v1::ReadChunksRequest* request,
                                             grpc::ServerWriter<v1::ReadChunksResponse>* stream) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    if (request->digests().size() % sizeof(Digest) != 0) {
      return absl::InvalidArgumentError("each digest must have 16 bytes");
    }
    const uint32_t any_rank = 0;
    ABSL_ASSIGN_OR_RETURN(const ClusterRun run,
                          ClusterRun::Find(fan_out, request->run(), {&any_rank, 1}));
    // A digest does not say whose it is. Each server goes on from where the one before stopped.
    std::string_view left = request->digests();
    absl::Status absence;
    for (size_t turn = 0, lacking = 0; lacking < run.holders().size(); ++turn, ++lacking) {
      v1::ChunksQuestion question;
      question.set_run(run.name());
      question.set_digests(left);
      absl::Status status = fan_out.Stream<v1::ReadChunksResponse>(
          run.holders()[turn % run.holders().size()], question, [&](const auto& response) {
            left.remove_prefix(std::min(left.size(), response.chunks_size() * sizeof(Digest)));
            lacking = 0;
            return stream->Write(response);
          });
      // Ranks share their weights, so another server may have a sound copy of a damaged chunk.
      if (!absl::IsNotFound(status) && !absl::IsDataLoss(status)) return status;
      if (lacking == 0 || absl::IsDataLoss(status)) absence = status;
    }
    return absence;
  });
}

grpc::Status ClusterQueryService::ExportRun(Context* context, const v1::ExportRunRequest* request,
                                            grpc::ServerWriter<v1::UploadRequest>* stream) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const ClusterRun run, ClusterRun::Find(fan_out, request->run()));
    for (const ClusterRun::Attempt& attempt : run.attempts()) {
      v1::ExportQuestion question;
      question.set_run(run.name());
      question.set_rank(attempt.held.rank());
      question.set_attempt(attempt.held.attempt());
      ABSL_RETURN_IF_ERROR(
          fan_out.Stream<v1::UploadRequest>(attempt.server, question, [&](auto& message) {
            if (message.has_hello()) message.mutable_hello()->set_attempt(attempt.shown);
            return stream->Write(message);
          }));
    }
    return absl::OkStatus();
  });
}

grpc::Status ClusterQueryService::Recheck(Context* context, const v1::RecheckRequest* request,
                                          v1::RecheckResponse* response) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const ClusterRun run, ClusterRun::Find(fan_out, request->run()));
    ABSL_ASSIGN_OR_RETURN(const auto parts, fan_out.AskEach<v1::RecheckResponse>(
                                                run.holders(), run.Addressed(*request)));
    for (const v1::RecheckResponse& part : parts) {
      response->set_queued_calls(response->queued_calls() + part.queued_calls());
      response->set_kept_calls(response->kept_calls() + part.kept_calls());
    }
    return absl::OkStatus();
  });
}

grpc::Status ClusterQueryService::ControlRun(Context* context, const v1::ControlRunRequest* request,
                                             v1::ControlRunResponse* response) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const ClusterRun run, ClusterRun::Find(fan_out, request->run()));
    std::vector<absl::Status> refusals(peers_.size());
    const auto give = [&](size_t server) -> absl::StatusOr<v1::ControlRunResponse> {
      auto given = fan_out.Ask<v1::ControlRunResponse>(server, run.Addressed(*request));
      if (!absl::IsFailedPrecondition(given.status())) return given;
      refusals[server] = given.status();  // None of the ranks is connected there.
      return v1::ControlRunResponse();
    };
    ABSL_ASSIGN_OR_RETURN(const auto parts,
                          fan_out.FromEach<v1::ControlRunResponse>(run.holders(), give));
    for (const auto& part : parts) response->set_ranks(response->ranks() + part.ranks());
    return response->ranks() > 0 ? absl::OkStatus() : refusals[run.holders()[0]];
  });
}

grpc::Status ClusterQueryService::FindFirstNan(Context* context,
                                               const v1::FindFirstNanRequest* request,
                                               v1::FindFirstNanResponse* response) {
  return DiagnoseClusterRun(peers_, context, *request, probe::FindFirstNan, *response);
}

grpc::Status ClusterQueryService::CheckRanks(Context* context, const v1::CheckRanksRequest* request,
                                             v1::CheckRanksResponse* response) {
  return DiagnoseClusterRun(peers_, context, *request, probe::CheckRanks, *response);
}

grpc::Status ClusterQueryService::Compare(Context* context, const v1::CompareRequest* request,
                                          grpc::ServerWriter<v1::CompareResponse>* stream) {
  return Inquire(peers_, context, [&](FanOut& fan_out) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const ClusterRun tested, ClusterRun::Find(fan_out, request->tested()));
    ABSL_ASSIGN_OR_RETURN(const ClusterRun reference,
                          ClusterRun::Find(fan_out, request->reference()));
    return comparisons_.Run(
        *request,
        [&](const std::string& name, const v1::Filter& filter) {
          return OpenClusterSource(fan_out, name == request->tested() ? tested : reference, filter);
        },
        [&](const v1::CompareResponse& response) {
          return !context->IsCancelled() && fan_out.trouble().ok() && stream->Write(response);
        });
  });
}

}  // namespace probe
