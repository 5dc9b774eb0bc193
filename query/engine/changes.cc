#include "query/engine/changes.h"

#include "common/record/jobs.h"
#include "query/engine/handlers.h"
#include "query/engine/jobs.h"

namespace probe {

absl::Status StillUploading(uint32_t rank) {
  return absl::FailedPreconditionError(
      absl::StrCat("rank ", rank, " of the run is still uploading; end its job, or give --force"));
}

absl::StatusOr<uint64_t> DeleteEverywhere(const FanOut& fan_out, const ShardedRun& run,
                                          bool force) {
  v1::DeleteRunRequest request;
  request.set_run(run.name());
  request.set_force(force);
  // This server goes last, so that its retention still has the run to try again.
  std::vector<size_t> shards = run.holders();
  std::ranges::stable_partition(shards,
                                [&](size_t shard) { return shard != fan_out.shards().own(); });
  uint64_t bytes = 0;
  for (const size_t shard : shards) {
    const auto deleted = fan_out.Ask<v1::DeleteRunResponse>(shard, request);
    if (deleted.ok()) bytes += deleted->size_bytes();
    if (deleted.ok() || absl::IsNotFound(deleted.status())) continue;
    return absl::Status(
        deleted.status().code(),
        absl::StrCat(fan_out.shards().Where(shard, ": "), deleted.status().message(),
                     shard == shards[0] ? "" : "; the run is gone from some servers already"));
  }
  return bytes;
}

namespace engine {
namespace {

absl::StatusOr<v1::DeleteRunResponse> DeleteRun(const FanOut& fan_out,
                                                const v1::DeleteRunRequest& request) {
  // A shard orders the deletion of its own jobs, and can delete one that is too damaged to be read.
  if (fan_out.shards().size() == 1) return fan_out.Ask<v1::DeleteRunResponse>(0, request);
  ABSL_ASSIGN_OR_RETURN(const v1::FindJobResponse found, FindJobs(fan_out, request.run()));
  std::vector<ShardedRun> jobs;
  for (const v1::FindJobResponse::Job& job : found.jobs()) {
    if (request.run() != found.run() && job.id() != found.job()) continue;
    ABSL_ASSIGN_OR_RETURN(ShardedRun run,
                          ShardedRun::FindAttempts(fan_out, JobName(found.run(), job.id())));
    for (const ShardedRun::Attempt& attempt : run.attempts()) {
      if (attempt.held.connected() && !request.force()) return StillUploading(attempt.held.rank());
    }
    jobs.push_back(std::move(run));
  }
  v1::DeleteRunResponse response;
  // The latest goes last, so that the name never comes to mean an earlier job.
  for (auto job = jobs.rbegin(); job != jobs.rend(); ++job) {
    ABSL_ASSIGN_OR_RETURN(const uint64_t bytes, DeleteEverywhere(fan_out, *job, request.force()));
    response.set_size_bytes(response.size_bytes() + bytes);
  }
  return response;
}

absl::StatusOr<v1::RecheckResponse> Recheck(const FanOut& fan_out,
                                            const v1::RecheckRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::FindHolders(fan_out, request.run()));
  ABSL_ASSIGN_OR_RETURN(const auto parts, fan_out.AskEach<v1::RecheckResponse>(
                                              run.holders(), run.Addressed(request)));
  v1::RecheckResponse response;
  for (const v1::RecheckResponse& part : parts) {
    response.set_queued_calls(response.queued_calls() + part.queued_calls());
    response.set_kept_calls(response.kept_calls() + part.kept_calls());
  }
  return response;
}

absl::StatusOr<v1::ControlRunResponse> ControlRun(const FanOut& fan_out,
                                                  const v1::ControlRunRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::FindHolders(fan_out, request.run()));
  const v1::Control& order = request.control();
  if (!(order.budget() >= 0 && order.budget() <= 1) || !v1::Control::Mode_IsValid(order.mode())) {
    return absl::InvalidArgumentError("an order needs a known mode, and a budget from 0 to 1");
  }
  ABSL_ASSIGN_OR_RETURN(const auto parts, fan_out.AskEach<v1::ControlRunResponse>(
                                              run.holders(), run.Addressed(request)));
  v1::ControlRunResponse response;
  for (const auto& part : parts) response.set_ranks(response.ranks() + part.ranks());
  if (response.ranks() > 0) return response;
  return absl::FailedPreconditionError(
      absl::StrCat(order.ranks().empty() ? "no rank of the run" : "none of those ranks",
                   " is connected with a client that takes orders"));
}

// Answers a request that concerns only the store of the server that was asked.
template <typename Request>
absl::Status AskOwnShard(const FanOut& fan_out, const Request& request, Reply<Message> reply) {
  return fan_out[fan_out.shards().own()].Answer(fan_out.caller(), request, reply);
}

}  // namespace

void AddChanges(Table& table) {
  table.Add(DeleteRun);
  table.Add(Recheck);
  table.Add(ControlRun);
  table.Add(AskOwnShard<v1::BackUpRequest>);
  table.Add(AskOwnShard<v1::CheckStoreRequest>);
}

}  // namespace engine
}  // namespace probe
