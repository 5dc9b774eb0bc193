// Gives the server's own workers their jobs.
#pragma once

#include "server/replay/job_dispatcher.h"
#include "server/replay/worker_pool.h"

namespace probe {

class ReplayService final : public PoolService {
 public:
  explicit ReplayService(JobDispatcher& dispatcher) : dispatcher_(dispatcher) {}

  grpc::Status FetchChunks(grpc::ServerContext* context, const v1::FetchChunksRequest* request,
                           grpc::ServerWriter<v1::FetchChunksResponse>* stream) override;

 private:
  void Serve(WatchedStream& stream) override;

  JobDispatcher& dispatcher_;
};

}  // namespace probe
