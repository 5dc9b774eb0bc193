// The worker processes of this host, and the private sockets on which they are served.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "grpcpp/server.h"
#include "probe/v1/replay.grpc.pb.h"
#include "server/replay/supervisor.h"
#include "server/server_config.h"

namespace probe {

int WantedWorkers(const ServerConfig& config);

// One worker's stream. The clock of --call-seconds runs only while this waits for the worker, so a
// slow store is not held against a call.
class WatchedStream {
 public:
  using Stream = grpc::ServerReaderWriter<v1::WorkResponse, v1::WorkRequest>;
  WatchedStream(const grpc::ServerContext& context, Stream& stream, WorkerWatch& watch)
      : context_(context), stream_(stream), watch_(watch) {}

  // These two return false once it has broken.
  bool Write(const v1::WorkResponse& jobs);
  bool Read(v1::WorkRequest& answer);
  bool ended() const { return context_.IsCancelled(); }
  // Waits a few seconds for the supervisor to learn why.
  WorkerEnding Ending() const;

 private:
  const grpc::ServerContext& context_;
  Stream& stream_;
  WorkerWatch& watch_;
};

// Admits the pool's workers, and no others. proto/probe/v1/replay.proto states the contract.
class PoolService : public v1::ReplayService::Service {
 public:
  grpc::Status Work(grpc::ServerContext* context, WatchedStream::Stream* stream) final;

  // Comes before the stream of the worker that has this number.
  void Expect(uint64_t serial, const std::shared_ptr<WorkerWatch>& watch);
  // Whether any worker has got as far as its stream.
  bool served() const { return served_; }

 private:
  // Feeds one worker until its stream ends.
  virtual void Serve(WatchedStream& stream) = 0;

  std::atomic<bool> served_ = false;
  absl::Mutex mu_;
  std::map<std::string, std::weak_ptr<WorkerWatch>, std::less<>> watches_ ABSL_GUARDED_BY(mu_);
};

class WorkerPool {
 public:
  // Returns once a worker is ready. Aborted means that it has given the cause on standard error.
  // Cancelled means that SIGTERM or SIGINT is pending. `config` must want some workers, and
  // `service` must outlive the pool.
  static absl::StatusOr<std::unique_ptr<WorkerPool>> Start(const ServerConfig& config,
                                                           PoolService& service);
  // Kills them. What they had leased stays queued.
  ~WorkerPool();

  // How the last worker to end did so; empty if none has.
  std::string last_exit() const { return supervisor_->last_exit(); }
  // Fails once no worker has been running, and every start has failed, for longer than `patience`.
  absl::Status CheckCanStart(absl::Duration patience) const;

 private:
  WorkerPool() = default;

  std::unique_ptr<grpc::Server> back_;  // It has no port.
  std::unique_ptr<Supervisor> supervisor_;
};

}  // namespace probe
