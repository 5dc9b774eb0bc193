#include "server/replay/replay_service.h"

#include <filesystem>

#include "absl/container/flat_hash_set.h"
#include "common/net/channel.h"

namespace probe {
namespace {

constexpr absl::Duration kIdleWait = absl::Milliseconds(200);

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

class OwnWorkerLink final : public WorkerLink {
 public:
  OwnWorkerLink(const Database& database, WatchedStream& stream)
      : database_(database), stream_(stream) {}

  bool Send(v1::WorkResponse& jobs) override {
    for (v1::Job& job : *jobs.mutable_jobs()) AddPlaces(database_, job);
    return stream_.Write(jobs);
  }
  bool Receive(v1::WorkRequest& answer) override { return stream_.Read(answer); }
  WorkerEnding Ending() override { return stream_.Ending(); }

 private:
  const Database& database_;
  WatchedStream& stream_;
};

}  // namespace

void ReplayService::Serve(WatchedStream& stream) {
  OwnWorkerLink link(dispatcher_.reader().database(), stream);
  ++dispatcher_.workers();
  while (!stream.ended()) {
    std::vector<Scheduler::Lease> leases = dispatcher_.Take(kIdleWait);
    if (!leases.empty() && !dispatcher_.Exchange(std::move(leases), link)) break;
  }
  --dispatcher_.workers();
}

grpc::Status ReplayService::FetchChunks(grpc::ServerContext*, const v1::FetchChunksRequest* request,
                                        grpc::ServerWriter<v1::FetchChunksResponse>* stream) {
  return dispatcher_.SendChunks(*request, *stream);
}

}  // namespace probe
