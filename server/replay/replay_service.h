// Serves workers. proto/probe/v1/replay.proto states the contract.
#pragma once

#include <atomic>
#include <map>

#include "probe/v1/replay.grpc.pb.h"
#include "server/replay/scheduler.h"

namespace probe {

class ReplayService final : public v1::ReplayService::Service {
 public:
  ReplayService(const StoreReader& reader, StoreWriter& writer, Scheduler& scheduler)
      : reader_(reader), writer_(writer), scheduler_(scheduler) {}

  using WorkStream = grpc::ServerReaderWriter<v1::WorkResponse, v1::WorkRequest>;
  grpc::Status Work(grpc::ServerContext* context, WorkStream* stream) override;
  grpc::Status FetchChunks(grpc::ServerContext* context, const v1::FetchChunksRequest* request,
                           grpc::ServerWriter<v1::FetchChunksResponse>* stream) override;

  // Comes before the stream of the worker that has this number.
  void Expect(uint64_t serial, const std::shared_ptr<WorkerWatch>& watch);

  // How many workers are connected.
  int workers() const { return workers_; }

 private:
  std::shared_ptr<WorkerWatch> WatchOf(const grpc::ServerContext& context);
  // These two return false once the stream has broken.
  bool Exchange(std::vector<Scheduler::Lease> leases, WorkStream& stream, WorkerWatch& watch);
  bool ReadAnswer(Scheduler::Lease& lease, WorkStream& stream);

  const StoreReader& reader_;
  StoreWriter& writer_;
  Scheduler& scheduler_;
  std::atomic<int> workers_ = 0;
  absl::Mutex mu_;
  std::map<std::string, std::weak_ptr<WorkerWatch>, std::less<>> watches_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
