#include "server/replay/remote_worker_host.h"

#include <set>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/net/channel.h"
#include "probe/v1/remote_replay.grpc.pb.h"
#include "server/log.h"

namespace probe {
namespace {

constexpr absl::Duration kAskAgain = absl::Milliseconds(100);
constexpr absl::Duration kRedialAfter = absl::Seconds(1);

}  // namespace

// One server, for all the workers. Thread-safe.
class RemoteWorkerHost::Upstream {
 public:
  Upstream(Endpoint endpoint, std::shared_ptr<grpc::Channel> channel)
      : endpoint_(std::move(endpoint)), channel_(std::move(channel)) {}

  // Null while it is being dialled, so that a server that is away holds up no work for the others.
  std::unique_ptr<v1::RemoteReplayService::Stub> Stub() {
    absl::MutexLock lock(mu_);
    if (stopped_ || absl::Now() - failed_ < kRedialAfter) return nullptr;
    // A new channel looks the name up again, and takes up renewed certificates.
    if (std::exchange(stale_, false)) channel_ = endpoint_.Open().value_or(channel_);
    const grpc_connectivity_state state = channel_->GetState(/*try_to_connect=*/true);
    if (state == GRPC_CHANNEL_IDLE || state == GRPC_CHANNEL_CONNECTING) return nullptr;
    return v1::RemoteReplayService::NewStub(channel_);
  }

  std::unique_ptr<v1::RemoteReplayService::Stub> StubInAnyState() {
    absl::MutexLock lock(mu_);
    return v1::RemoteReplayService::NewStub(channel_);
  }

  void Failed(const grpc::Status& status) {
    absl::MutexLock lock(mu_);
    if (stopped_) return;
    stale_ = true;
    failed_ = absl::Now();
    const std::string why = status.error_code() == grpc::UNIMPLEMENTED
                                ? "it was not started with --remote-workers"
                                : std::string(endpoint_.Explain(status).message());
    LogSparingly(Level::kWarning, "server_away",
                 absl::StrCat("no work from ", endpoint_.address, ": ", why));
    announced_ = false;
  }

  void Answered() {
    absl::MutexLock lock(mu_);
    if (std::exchange(announced_, true)) return;
    LogEvent(Level::kInfo, "server_reached", "working for " + endpoint_.address,
             {{"address", endpoint_.address}});
  }

  // A call is tracked from before it starts until it has finished.
  void Track(grpc::ClientContext& call) {
    absl::MutexLock lock(mu_);
    calls_.insert(&call);
    if (stopped_) call.TryCancel();
  }
  void Forget(grpc::ClientContext& call) {
    absl::MutexLock lock(mu_);
    calls_.erase(&call);
  }
  // The server then queues again whatever it has leased to this host.
  void CancelCalls(bool for_good) {
    absl::MutexLock lock(mu_);
    stopped_ |= for_good;
    for (grpc::ClientContext* call : calls_) call->TryCancel();
  }

  bool StillTrusted() const { return endpoint_.CheckAgain().ok(); }

 private:
  const Endpoint endpoint_;
  absl::Mutex mu_;
  std::shared_ptr<grpc::Channel> channel_ ABSL_GUARDED_BY(mu_);
  std::set<grpc::ClientContext*> calls_ ABSL_GUARDED_BY(mu_);
  absl::Time failed_ ABSL_GUARDED_BY(mu_) = absl::InfinitePast();
  bool stale_ ABSL_GUARDED_BY(mu_) = false;
  bool announced_ ABSL_GUARDED_BY(mu_) = false;
  bool stopped_ ABSL_GUARDED_BY(mu_) = false;
};

// One worker's stream to one server. Not thread-safe.
class RemoteWorkerHost::Turns {
 public:
  Turns(Upstream& server, v1::RemoteReplayService::Stub& stub) : server_(server) {
    server_.Track(context_);
    stream_ = stub.Lease(&context_);
  }
  Turns(const Turns&) = delete;
  Turns& operator=(const Turns&) = delete;
  ~Turns() {
    if (!broken_) stream_->WritesDone();
    for (v1::WorkResponse unwanted; stream_->Read(&unwanted);) {
    }
    if (const grpc::Status status = stream_->Finish(); !status.ok()) server_.Failed(status);
    server_.Forget(context_);
  }

  bool broken() const { return broken_; }

  // No jobs if the server has none, or if the stream has broken.
  v1::WorkResponse Ask() {
    if (!server_.StillTrusted()) context_.TryCancel();
    v1::LeaseRequest request;
    request.set_ready(true);
    Send(request);
    v1::WorkResponse jobs;
    broken_ = broken_ || !stream_->Read(&jobs);
    if (!broken_) server_.Answered();
    return broken_ ? v1::WorkResponse() : std::move(jobs);
  }

  // Has the worker do the jobs, to the last even if the server goes. False if the worker has ended.
  bool Pass(const v1::WorkResponse& jobs, WatchedStream& worker) {
    if (!worker.Write(jobs)) return false;
    v1::LeaseRequest request;
    for (int left = jobs.jobs_size(); left > 0; left -= request.answer().has_verdict()) {
      if (!worker.Read(*request.mutable_answer())) {
        const WorkerEnding ending = worker.Ending();
        request.mutable_ending()->set_by_call(ending.by_call);
        request.mutable_ending()->set_how(ending.how);
        Send(request);
        return false;
      }
      Send(request);
    }
    return true;
  }

 private:
  void Send(const v1::LeaseRequest& request) { broken_ = broken_ || !stream_->Write(request); }

  Upstream& server_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::LeaseRequest, v1::WorkResponse>> stream_;
  bool broken_ = false;
};

RemoteWorkerHost::RemoteWorkerHost() = default;
RemoteWorkerHost::~RemoteWorkerHost() = default;

absl::StatusOr<std::unique_ptr<RemoteWorkerHost>> RemoteWorkerHost::Create(
    const ServerConfig& config) {
  std::unique_ptr<RemoteWorkerHost> relay(new RemoteWorkerHost);
  for (const std::string& address : config.work_for) {
    const auto server = ServerAddress::Parse(address, kDefaultPort);
    if (!server) return absl::InvalidArgumentError("--work-for takes HOST:PORT, not " + address);
    Endpoint endpoint{JoinHostPort(server->host, server->port), config.tls_path,
                      config.tls_server_name, config.tls_passphrase_file};
    endpoint.warn = [](const std::string& line) {
      LogSparingly(Level::kWarning, "tls_warning", line);
    };
    ABSL_ASSIGN_OR_RETURN(auto channel, endpoint.Open());
    relay->servers_.push_back(std::make_unique<Upstream>(std::move(endpoint), std::move(channel)));
  }
  return relay;
}

void RemoteWorkerHost::Stop() {
  for (const auto& server : servers_) server->CancelCalls(/*for_good=*/true);
}

void RemoteWorkerHost::Serve(WatchedStream& stream) {
  const auto count = static_cast<uint32_t>(servers_.size());
  std::vector<std::unique_ptr<Turns>> turns(count);
  while (!stream.ended()) {
    bool worked = false;
    for (uint32_t i = 0; i < count; ++i) {
      if (turns[i] == nullptr) {
        const auto stub = servers_[i]->Stub();
        if (stub == nullptr) continue;
        turns[i] = std::make_unique<Turns>(*servers_[i], *stub);
      }
      v1::WorkResponse jobs = turns[i]->Ask();
      for (v1::Job& job : *jobs.mutable_jobs()) {
        // So that FetchChunks knows whom to ask. And a server is to name no file of this host.
        job.set_run_id(job.run_id() * count + i);
        job.clear_places();
        job.clear_error_data_prefix();
      }
      worked |= !jobs.jobs().empty();
      if (!jobs.jobs().empty() && !turns[i]->Pass(jobs, stream)) return;
      if (turns[i]->broken()) turns[i].reset();
    }
    if (!worked) absl::SleepFor(kAskAgain);
  }
}

grpc::Status RemoteWorkerHost::FetchChunks(grpc::ServerContext*,
                                           const v1::FetchChunksRequest* request,
                                           grpc::ServerWriter<v1::FetchChunksResponse>* stream) {
  Upstream& server = *servers_[request->run_id() % servers_.size()];
  v1::FetchChunksRequest asked = *request;
  asked.set_run_id(request->run_id() / servers_.size());
  grpc::ClientContext context;
  server.Track(context);
  const auto reader = server.StubInAnyState()->FetchChunks(&context, asked);
  for (v1::FetchChunksResponse piece; reader->Read(&piece);) stream->Write(piece);
  grpc::Status status = reader->Finish();
  server.Forget(context);
  // The worker will skip the call. That verdict must reach the server only if it lacks the bytes.
  if (!status.ok() && status.error_code() != grpc::NOT_FOUND &&
      status.error_code() != grpc::DATA_LOSS) {
    server.CancelCalls(/*for_good=*/false);
  }
  return status;
}

}  // namespace probe
