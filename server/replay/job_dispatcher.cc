#include "server/replay/job_dispatcher.h"

#include "absl/time/clock.h"
#include "common/net/channel.h"
#include "server/log.h"

namespace probe {
namespace {

// Verdicts are recorded together, but none waits longer than this for the next.
constexpr absl::Duration kRecordEvery = absl::Milliseconds(250);

void Complain(const absl::Status& status) {
  if (status.ok()) return;
  LogEvent(Level::kError, "worker_problem", absl::StrCat("replay is held up: ", status.message()));
  absl::SleepFor(absl::Seconds(1));
}

}  // namespace

std::vector<Scheduler::Lease> JobDispatcher::Take(absl::Duration wait) {
  absl::StatusOr<std::vector<Scheduler::Lease>> leases = scheduler_.Take(wait);
  Complain(leases.status());
  return std::move(leases).value_or(std::vector<Scheduler::Lease>());
}

bool JobDispatcher::Exchange(std::vector<Scheduler::Lease> leases, WorkerLink& link) {
  v1::WorkResponse jobs;
  for (Scheduler::Lease& lease : leases) *jobs.add_jobs() = std::move(lease.job);
  const bool sent = link.Send(jobs);

  std::vector<Scheduler::Lease> answered;
  absl::Time recorded = absl::Now();
  auto next = leases.begin();
  for (; sent && next != leases.end() && ReadAnswer(*next, link); ++next) {
    answered.push_back(std::move(*next));
    if (absl::Now() - recorded < kRecordEvery) continue;
    Complain(scheduler_.Complete(std::exchange(answered, {})));
    recorded = absl::Now();
  }
  Complain(scheduler_.Complete(std::move(answered)));
  if (next == leases.end()) return sent;
  leases.erase(leases.begin(), next);
  if (sent) leases.front().task.Lost(link.Ending());
  scheduler_.Release(std::move(leases));
  return false;
}

bool JobDispatcher::ReadAnswer(Scheduler::Lease& lease, WorkerLink& link) {
  // Opened for an expectation's first chunk.
  std::optional<absl::StatusOr<std::shared_ptr<ChunkFile>>> file;
  absl::Status kept;
  std::string digests;
  while (link.Receive(lease.answer) && lease.answer.ticket() == lease.task.ticket) {
    if (lease.answer.has_verdict()) {
      if (file && kept.ok()) kept = (**file)->Commit();
      writer_.HealFrom(lease.task.key.attempt.run, digests);
      if (!kept.ok()) {
        lease.answer.clear_expectation();
        lease.answer.mutable_verdict()->set_reason(
            absl::StrCat("they cannot be stored: ", kept.message()));
      }
      return true;
    }
    if (!file) file = writer_.ChunkFileOf(lease.task.key.attempt.run);
    const v1::Chunk* chunk = &lease.answer.chunk();
    digests += chunk->digest();
    kept.Update(file->ok() ? (**file)->Put({&chunk, 1}, ChunkFile::Source::kQuery)
                           : file->status());
  }
  return false;
}

grpc::Status JobDispatcher::SendChunks(const v1::FetchChunksRequest& request,
                                       grpc::ServerWriter<v1::FetchChunksResponse>& stream) const {
  const auto send = [&](StoreReader::Chunks& chunks) {
    v1::FetchChunksResponse response;
    response.mutable_chunks()->Swap(&chunks);
    return stream.Write(response);
  };
  return ToGrpc(request.run_id() == ChunkLoan::kRunId
                    ? scheduler_.loan().Read(request.digests(), send)
                    : reader_.ReadChunks(request.run_id(), request.digests(), send));
}

}  // namespace probe
