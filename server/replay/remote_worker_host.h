// Feeds this host's workers from servers elsewhere: what `probe-server --work-for` runs.
#pragma once

#include <memory>
#include <vector>

#include "server/replay/worker_pool.h"

namespace probe {

// The workers stay as they are under a server, with no certificate and within the same limits. Each
// takes turns at all the servers, and one that is away is tried again for ever.
class RemoteWorkerHost final : public PoolService {
 public:
  // Checks the certificates, and waits for no server.
  static absl::StatusOr<std::unique_ptr<RemoteWorkerHost>> Create(const ServerConfig& config);
  ~RemoteWorkerHost() override;

  grpc::Status FetchChunks(grpc::ServerContext* context, const v1::FetchChunksRequest* request,
                           grpc::ServerWriter<v1::FetchChunksResponse>* stream) override;

  // Breaks every stream to a server, so that none of them can hold up the end.
  void Stop();

 private:
  class Upstream;
  class Turns;

  RemoteWorkerHost();
  void Serve(WatchedStream& stream) override;

  std::vector<std::unique_ptr<Upstream>> servers_;
};

}  // namespace probe
