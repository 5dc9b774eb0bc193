// Gives the server's own workers their jobs.
#pragma once

#include "server/replay/lessor.h"
#include "server/replay/worker_pool.h"

namespace probe {

class ReplayService final : public PoolService {
 public:
  explicit ReplayService(Lessor& lessor) : lessor_(lessor) {}

  grpc::Status FetchChunks(grpc::ServerContext* context, const v1::FetchChunksRequest* request,
                           grpc::ServerWriter<v1::FetchChunksResponse>* stream) override;

 private:
  void Serve(WatchedStream& stream) override;

  Lessor& lessor_;
};

}  // namespace probe
