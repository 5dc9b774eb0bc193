#include "server/replay/replay_service.h"

#include <filesystem>

#include "absl/container/flat_hash_set.h"
#include "absl/time/clock.h"
#include "common/channel.h"
#include "server/log.h"

namespace probe {
namespace {

constexpr absl::Duration kIdleWait = absl::Milliseconds(200);
// Verdicts are recorded together, but none waits longer than this for the next.
constexpr absl::Duration kRecordEvery = absl::Milliseconds(250);
// From the end of a worker's stream until the supervisor has seen how it ended.
constexpr absl::Duration kEndingWait = absl::Seconds(10);

void Complain(const absl::Status& status) {
  if (status.ok()) return;
  LogEvent(Level::kError, "worker_problem", absl::StrCat("replay is held up: ", status.message()));
  absl::SleepFor(absl::Seconds(1));
}

void AddPlaces(const Database& database, v1::Job& job) {
  const ChunkReader chunks(database, job.run_id());
  absl::flat_hash_set<std::string_view> seen;
  for (const v1::Tensor& tensor : job.call().tensors()) {
    const std::string_view digests = tensor.content().digests();
    for (size_t at = 0; at < digests.size(); at += sizeof(Digest)) {
      const std::string_view digest = digests.substr(at, sizeof(Digest));
      if (!seen.insert(digest).second) continue;
      const absl::StatusOr<stored::Place> found = chunks.Find(digest);
      if (!found.ok()) continue;
      v1::Job::Place& place = *job.add_places();
      place.set_digest(digest);
      place.set_offset(found->offset());
    }
  }
  // A user's Python file may have changed the worker's folder.
  std::error_code ignored;
  if (!job.places().empty())
    job.set_chunk_file(std::filesystem::absolute(chunks.path(), ignored).string());
}

}  // namespace

void ReplayService::Expect(uint64_t serial, const std::shared_ptr<WorkerWatch>& watch) {
  absl::MutexLock lock(mu_);
  std::erase_if(watches_, [](const auto& entry) { return entry.second.expired(); });
  watches_[absl::StrCat(serial)] = watch;
}

std::shared_ptr<WorkerWatch> ReplayService::WatchOf(const grpc::ServerContext& context) {
  const auto header = context.client_metadata().find(kWorkerSerialHeader);
  if (header == context.client_metadata().end()) return nullptr;
  absl::MutexLock lock(mu_);
  const auto found = watches_.find(std::string_view(header->second.data(), header->second.size()));
  return found == watches_.end() ? nullptr : found->second.lock();
}

grpc::Status ReplayService::Work(grpc::ServerContext* context, WorkStream* stream) {
  const std::shared_ptr<WorkerWatch> watch = WatchOf(*context);
  if (watch == nullptr) return ToGrpc(absl::NotFoundError("the server has no such worker"));
  watch->Ready();
  ++workers_;
  while (!context->IsCancelled()) {
    absl::StatusOr<std::vector<Scheduler::Lease>> leases = scheduler_.Take(kIdleWait);
    Complain(leases.status());
    if (leases.ok() && !leases->empty() && !Exchange(*std::move(leases), *stream, *watch)) break;
  }
  --workers_;
  return grpc::Status::OK;
}

bool ReplayService::Exchange(std::vector<Scheduler::Lease> leases, WorkStream& stream,
                             WorkerWatch& watch) {
  v1::WorkResponse jobs;
  for (Scheduler::Lease& lease : leases) {
    AddPlaces(reader_.database(), *jobs.add_jobs() = std::move(lease.job));
  }
  // The clock runs only while this waits for the worker, so a slow store is not held against a
  // call.
  const auto watched = [&](auto wait) {
    watch.Begin();
    const bool done = wait();
    watch.Rest();
    return done;
  };
  const bool sent = watched([&] { return stream.Write(jobs); });

  std::vector<Scheduler::Lease> answered;
  absl::Time recorded = absl::Now();
  auto next = leases.begin();
  for (; sent && next != leases.end() && watched([&] { return ReadAnswer(*next, stream); });
       ++next) {
    answered.push_back(std::move(*next));
    if (absl::Now() - recorded < kRecordEvery) continue;
    Complain(scheduler_.Complete(std::exchange(answered, {})));
    recorded = absl::Now();
  }
  Complain(scheduler_.Complete(std::move(answered)));
  if (next == leases.end()) return true;
  leases.erase(leases.begin(), next);
  if (sent) leases.front().task.Lost(watch.AwaitEnding(kEndingWait));
  scheduler_.Release(std::move(leases));
  return false;
}

bool ReplayService::ReadAnswer(Scheduler::Lease& lease, WorkStream& stream) {
  // Opened for an expectation's first chunk.
  std::optional<absl::StatusOr<std::shared_ptr<ChunkFile>>> file;
  absl::Status kept;
  while (stream.Read(&lease.answer) && lease.answer.ticket() == lease.task.ticket) {
    if (lease.answer.has_verdict()) {
      if (file && kept.ok()) kept = (**file)->Commit();
      if (!kept.ok()) {
        lease.answer.clear_expectation();
        lease.answer.mutable_verdict()->set_reason(
            absl::StrCat("they cannot be stored: ", kept.message()));
      }
      return true;
    }
    if (!file) file = writer_.ChunkFileOf(lease.task.key.attempt.run);
    const v1::Chunk* chunk = &lease.answer.chunk();
    kept.Update(file->ok() ? (**file)->Put({&chunk, 1}, ChunkFile::Source::kQuery)
                           : file->status());
  }
  return false;
}

grpc::Status ReplayService::FetchChunks(grpc::ServerContext*, const v1::FetchChunksRequest* request,
                                        grpc::ServerWriter<v1::FetchChunksResponse>* stream) {
  return ToGrpc(
      reader_.ReadChunks(request->run_id(), request->digests(), [&](StoreReader::Chunks& chunks) {
        v1::FetchChunksResponse response;
        response.mutable_chunks()->Swap(&chunks);
        return stream->Write(response);
      }));
}

}  // namespace probe
