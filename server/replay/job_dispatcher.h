// Leases jobs to one worker at a time and records its answers, wherever that worker runs.
#pragma once

#include <atomic>

#include "grpcpp/support/sync_stream.h"
#include "server/replay/scheduler.h"

namespace probe {

// The server's end of a worker's stream. Send and Receive return false once it has broken.
class WorkerLink {
 public:
  virtual ~WorkerLink() = default;

  // It may fit the jobs to where the worker runs.
  virtual bool Send(v1::WorkResponse& jobs) = 0;
  virtual bool Receive(v1::WorkRequest& answer) = 0;
  // Why it broke.
  virtual WorkerEnding Ending() = 0;
};

// Thread-safe.
class JobDispatcher {
 public:
  JobDispatcher(const StoreReader& reader, StoreWriter& writer, Scheduler& scheduler)
      : reader_(reader), writer_(writer), scheduler_(scheduler) {}

  // Whatever there is within `wait`. A failure is logged.
  std::vector<Scheduler::Lease> Take(absl::Duration wait);
  // Sends the jobs, and records their answers. Returns false once the stream has broken, and has
  // then queued the rest again.
  bool Exchange(std::vector<Scheduler::Lease> leases, WorkerLink& link);

  grpc::Status SendChunks(const v1::FetchChunksRequest& request,
                          grpc::ServerWriter<v1::FetchChunksResponse>& stream) const;

  const StoreReader& reader() const { return reader_; }
  // How many workers are connected. The services count them.
  std::atomic<int>& workers() { return workers_; }

 private:
  bool ReadAnswer(Scheduler::Lease& lease, WorkerLink& link);

  const StoreReader& reader_;
  StoreWriter& writer_;
  Scheduler& scheduler_;
  std::atomic<int> workers_ = 0;
};

}  // namespace probe
