// The queries that read single calls, records and tensors. They need no merging, but must find the
// shard that has what they ask for.
#include "common/base/digest.h"
#include "query/engine/handlers.h"
#include "query/engine/sharded_run.h"

namespace probe::engine {
namespace {

// Finds the shard that has an attempt, and gives `request` the name of the job that it means. `id`,
// which has a rank and an attempt, gets the shard's own number.
template <typename Request, typename Id>
absl::StatusOr<size_t> Address(const FanOut& fan_out, Request& request, Id& id) {
  const uint32_t rank = id.rank();
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run,
                        ShardedRun::FindNumbered(fan_out, request.run(), {&rank, 1}));
  const std::optional<ShardedRun::Location> found = run.Locate(rank, id.attempt());
  if (!found) {
    return absl::NotFoundError(
        absl::StrCat("the run has no attempt ", id.attempt(), " of rank ", rank));
  }
  request.set_run(run.name());
  id.set_attempt(found->attempt);
  return found->shard;
}

absl::StatusOr<v1::GetCallResponse> GetCall(const FanOut& fan_out,
                                            const v1::GetCallRequest& request) {
  v1::GetCallRequest own = request;
  ABSL_ASSIGN_OR_RETURN(const size_t shard, Address(fan_out, own, *own.mutable_id()));
  ABSL_ASSIGN_OR_RETURN(auto response, fan_out.Ask<v1::GetCallResponse>(shard, own));
  response.mutable_result()->mutable_id()->set_attempt(request.id().attempt());
  return response;
}

absl::StatusOr<v1::ExplainCallResponse> ExplainCall(const FanOut& fan_out,
                                                    const v1::ExplainCallRequest& request) {
  v1::ExplainCallRequest own = request;
  ABSL_ASSIGN_OR_RETURN(const size_t shard, Address(fan_out, own, *own.mutable_id()));
  return fan_out.Ask<v1::ExplainCallResponse>(shard, own);
}

absl::Status ReadCalls(const FanOut& fan_out, const v1::ReadCallsRequest& request,
                       Reply<v1::ReadCallsResponse> reply) {
  v1::ReadCallsRequest own = request;
  ABSL_ASSIGN_OR_RETURN(const size_t shard, Address(fan_out, own, own));
  return fan_out.Stream(shard, own, reply);
}

absl::Status ListSteps(const FanOut& fan_out, const v1::ListStepsRequest& request,
                       Reply<v1::ListStepsResponse> reply) {
  using Pages = std::vector<v1::ListStepsResponse>;
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run,
                        ShardedRun::FindNumbered(fan_out, request.run(), request.filter().ranks()));
  v1::ListStepsRequest own = run.Addressed(request);
  if (run.whole()) return fan_out.Stream(run.holders()[0], own, reply);
  *own.mutable_filter() = run.Widened(request.filter());
  const auto ask = [&](size_t shard) -> absl::StatusOr<Pages> {
    Pages pages;
    ABSL_RETURN_IF_ERROR(fan_out.Stream<v1::ListStepsResponse>(shard, own, [&](auto& page) {
      v1::Attempt& attempt = *page.mutable_attempt();
      attempt.set_attempt(run.Shown(shard, attempt.rank(), attempt.attempt()));
      if (Chosen(request.filter().attempts(), attempt.attempt())) pages.push_back(std::move(page));
      return true;
    }));
    return pages;
  };
  ABSL_ASSIGN_OR_RETURN(auto parts, fan_out.FromEach<Pages>(run.holders(), ask));
  std::multimap<std::pair<uint32_t, uint32_t>, v1::ListStepsResponse*> ordered;
  for (Pages& part : parts) {
    for (v1::ListStepsResponse& page : part) {
      ordered.emplace(std::pair(page.attempt().rank(), page.attempt().attempt()), &page);
    }
  }
  for (const auto& [attempt, page] : ordered) ABSL_RETURN_IF_ERROR(Send(reply, *page));
  return absl::OkStatus();
}

absl::Status ReadChunks(const FanOut& fan_out, const v1::ReadChunksRequest& request,
                        Reply<v1::ReadChunksResponse> reply) {
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::FindHolders(fan_out, request.run()));
  // A digest does not say whose it is. Each shard goes on from where the one before stopped.
  std::string_view left = request.digests();
  absl::Status absence;
  for (size_t turn = 0, lacking = 0; lacking < run.holders().size(); ++turn, ++lacking) {
    v1::ReadChunksRequest rest;
    rest.set_run(run.name());
    rest.set_digests(left);
    absl::Status status = fan_out.Stream<v1::ReadChunksResponse>(
        run.holders()[turn % run.holders().size()], rest, [&](v1::ReadChunksResponse& response) {
          left.remove_prefix(std::min(left.size(), response.chunks_size() * sizeof(Digest)));
          lacking = 0;
          return reply(response);
        });
    // Ranks share their weights, so another shard may have a sound copy of a damaged chunk.
    if (!absl::IsNotFound(status) && !absl::IsDataLoss(status)) return status;
    if (lacking == 0 || absl::IsDataLoss(status)) absence = status;
  }
  return absence;
}

absl::Status ExportRun(const FanOut& fan_out, const v1::ExportRunRequest& request,
                       Reply<v1::UploadRequest> reply) {
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::FindAttempts(fan_out, request.run()));
  for (const ShardedRun::Attempt& attempt : run.attempts()) {
    v1::ExportAttemptRequest own;
    own.set_run(run.name());
    own.set_rank(attempt.held.rank());
    own.set_attempt(attempt.held.attempt());
    ABSL_RETURN_IF_ERROR(fan_out.Stream<v1::UploadRequest>(attempt.shard, own, [&](auto& message) {
      if (message.has_hello()) message.mutable_hello()->set_attempt(attempt.shown);
      return reply(message);
    }));
  }
  return absl::OkStatus();
}

}  // namespace

void AddRecords(Table& table) {
  table.Add(GetCall);
  table.Add(ExplainCall);
  table.Add(ReadCalls);
  table.Add(ListSteps);
  table.Add(ReadChunks);
  table.Add(ExportRun);
}

}  // namespace probe::engine
