#include "server/watch/worker_dtensor_judge.h"

#include "absl/status/status_macros.h"

namespace probe {

WorkerDTensorJudge::WorkerDTensorJudge(const Workers& workers, const FanOut& fan_out,
                                       const ShardedRun& run)
    : workers_(workers), fan_out_(fan_out), run_(run) {
  workers.scheduler.loan().SetLender(std::bind_front(&WorkerDTensorJudge::ReadChunks, this));
}

// The digests are those of one tensor, so some holder has all that the others have left.
absl::Status WorkerDTensorJudge::ReadChunks(std::string_view digests, ChunkLoan::Take take) const {
  absl::Status status;
  for (const size_t shard : run_.holders()) {
    v1::ReadChunksRequest request;
    request.set_digests(digests);
    const absl::Status read = fan_out_.Stream<v1::ReadChunksResponse>(
        shard, run_.Addressed(std::move(request)), [&](v1::ReadChunksResponse& response) {
          digests.remove_prefix(std::min(digests.size(), response.chunks_size() * sizeof(Digest)));
          return take(*response.mutable_chunks());
        });
    if (read.ok()) return read;
    if (!absl::IsDataLoss(status)) status = read;
  }
  // Any other code would make a host of workers drop all its leases.
  return absl::IsDataLoss(status) ? status : absl::NotFoundError(status.message());
}

absl::StatusOr<std::vector<v1::Verdict>> WorkerDTensorJudge::Judge(std::vector<Shards> calls) {
  std::vector<std::shared_ptr<Scheduler::Awaited>> awaited;
  awaited.reserve(calls.size());
  for (Shards& shards : calls) {
    awaited.push_back(workers_.scheduler.JudgeShards(
        std::move(shards), run_.inventory(run_.holders().front()).policy()));
  }
  std::vector<v1::Verdict> verdicts;
  for (const auto& each : awaited) {
    const absl::Status status =
        each->Wait([this] { return fan_out_.caller().Gone(); }, workers_.problem);
    if (!status.ok()) return absl::UnavailableError(status.message());
    verdicts.push_back(std::move(*each->answer.mutable_verdict()));
  }
  // A call whose chunks were out of reach has been skipped, and that is not to be stored.
  ABSL_RETURN_IF_ERROR(fan_out_.trouble());
  return verdicts;
}

absl::StatusOr<std::optional<v1::Verdict>> WorkerDTensorJudge::VerdictOf(
    const SourceAttempt& attempt, uint64_t sequence) {
  const std::optional<ShardedRun::Location> owner = run_.Locate(attempt.rank, attempt.attempt);
  if (!owner) return std::nullopt;
  v1::GetCallRequest request;
  request.mutable_id()->set_rank(attempt.rank);
  request.mutable_id()->set_attempt(owner->attempt);
  request.mutable_id()->set_sequence(sequence);
  const auto found = fan_out_.Ask<v1::GetCallResponse>(owner->shard, run_.Addressed(request));
  if (absl::IsNotFound(found.status())) return std::nullopt;
  ABSL_RETURN_IF_ERROR(found.status());
  return found->result().has_verdict() ? std::optional(found->result().verdict()) : std::nullopt;
}

}  // namespace probe
