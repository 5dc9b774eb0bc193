// Gives workers on other hosts their jobs. proto/probe/v1/remote_replay.proto states the contract.
#pragma once

#include <atomic>

#include "probe/v1/remote_replay.grpc.pb.h"
#include "server/replay/job_dispatcher.h"

namespace probe {

class RemoteReplayService final : public v1::RemoteReplayService::Service {
 public:
  explicit RemoteReplayService(JobDispatcher& dispatcher) : dispatcher_(dispatcher) {}

  using LeaseStream = grpc::ServerReaderWriter<v1::WorkResponse, v1::LeaseRequest>;
  grpc::Status Lease(grpc::ServerContext* context, LeaseStream* stream) override;
  grpc::Status FetchChunks(grpc::ServerContext* context, const v1::FetchChunksRequest* request,
                           grpc::ServerWriter<v1::FetchChunksResponse>* stream) override;

  // Ends each stream when its worker is next ready.
  void Dismiss() { dismissed_ = true; }

 private:
  JobDispatcher& dispatcher_;
  std::atomic<bool> dismissed_ = false;
};

}  // namespace probe
