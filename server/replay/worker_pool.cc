#include "server/replay/worker_pool.h"

#include <signal.h>

#include <filesystem>

#include <sched.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/base/files.h"
#include "common/config/python_command.h"
#include "common/net/channel.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/server_posix.h"

namespace probe {
namespace {

constexpr int kMostDefaultWorkers = 8;
// From the end of a worker's stream until the supervisor has seen how it ended.
constexpr absl::Duration kEndingWait = absl::Seconds(10);

// Those that this process may run on, or its container's share of them if that is less.
int Cores() {
  cpu_set_t usable;
  const int cores = sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : 1;
  const std::pair<std::string, std::string> limit =
      absl::StrSplit(ReadFile("/sys/fs/cgroup/cpu.max").value_or(""), ' ');
  int64_t quota = 0, period = 0;
  if (!absl::SimpleAtoi(limit.first, &quota) || !absl::SimpleAtoi(limit.second, &period) ||
      period <= 0) {
    return cores;
  }
  return static_cast<int>(std::clamp<int64_t>((quota + period - 1) / period, 1, cores));
}

// The program blocks these signals, and waits for them only once it has started.
bool AskedToStop() {
  sigset_t pending;
  return sigpending(&pending) == 0 &&
         (sigismember(&pending, SIGINT) == 1 || sigismember(&pending, SIGTERM) == 1);
}

std::vector<std::string> WorkerCommand(const ServerConfig& config, int workers) {
  std::error_code ignored;
  std::vector<std::string> command = {
      std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename("probe-worker")};
  if (std::ranges::any_of(config.libraries,
                          [](const auto& path) { return path.ends_with(".py"); })) {
    command = PythonCommand(config.python, "probe._worker_host");
  }
  command.push_back("--bench-device=" + config.bench_device);
  command.push_back(absl::StrCat("--threads=", std::max(1, Cores() / workers)));
  for (const std::string& library : config.libraries) {
    command.push_back("--load-library=" + std::filesystem::absolute(library).string());
  }
  return command;
}

}  // namespace

int WantedWorkers(const ServerConfig& config) {
  return config.workers < 0 ? std::min(Cores(), kMostDefaultWorkers) : config.workers;
}

bool WatchedStream::Write(const v1::WorkResponse& jobs) {
  watch_.Begin();
  const bool done = stream_.Write(jobs);
  watch_.Rest();
  return done;
}

bool WatchedStream::Read(v1::WorkRequest& answer) {
  watch_.Begin();
  const bool done = stream_.Read(&answer);
  watch_.Rest();
  return done;
}

WorkerEnding WatchedStream::Ending() const { return watch_.AwaitEnding(kEndingWait); }

grpc::Status PoolService::Work(grpc::ServerContext* context, WatchedStream::Stream* stream) {
  std::shared_ptr<WorkerWatch> watch;
  if (const auto header = context->client_metadata().find(kWorkerSerialHeader);
      header != context->client_metadata().end()) {
    absl::MutexLock lock(mu_);
    const auto found =
        watches_.find(std::string_view(header->second.data(), header->second.size()));
    if (found != watches_.end()) watch = found->second.lock();
  }
  if (watch == nullptr) return ToGrpc(absl::NotFoundError("the server has no such worker"));
  watch->Ready();
  served_ = true;
  WatchedStream watched(*context, *stream, *watch);
  Serve(watched);
  return grpc::Status::OK;
}

void PoolService::Expect(uint64_t serial, const std::shared_ptr<WorkerWatch>& watch) {
  absl::MutexLock lock(mu_);
  std::erase_if(watches_, [](const auto& entry) { return entry.second.expired(); });
  watches_[absl::StrCat(serial)] = watch;
}

absl::StatusOr<std::unique_ptr<WorkerPool>> WorkerPool::Start(const ServerConfig& config,
                                                              PoolService& service) {
  const int workers = WantedWorkers(config);
  std::unique_ptr<WorkerPool> pool(new WorkerPool);
  grpc::ServerBuilder builder;
  // A worker says nothing until it has been fitted to its torch, which takes minutes.
  builder.AddChannelArgument("grpc.http2.settings_timeout", INT_MAX);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, INT_MAX);
  builder.SetMaxReceiveMessageSize(-1).RegisterService(&service);
  pool->back_ = builder.BuildAndStart();
  pool->supervisor_ = std::make_unique<Supervisor>(Supervisor::Options{
      .command = WorkerCommand(config, workers),
      .workers = workers,
      .call_time = absl::Seconds(config.call_seconds),
      .call_bytes = config.call_mib > 0 ? config.call_mib << 20 : UsableBytes() / 4 * 3,
      .serve = [&service, back = pool->back_.get()](int socket, uint64_t serial,
                                                    const std::shared_ptr<WorkerWatch>& watch) {
        service.Expect(serial, watch);
        grpc::AddInsecureChannelFromFd(back, socket);
      }});
  while (!service.served()) {
    const std::string exit = pool->last_exit();
    // This comes first, since whoever stops a service may signal its workers too.
    if (AskedToStop()) return absl::CancelledError("stopped before a replay worker was ready");
    if (!exit.empty()) {
      return absl::Status(
          pool->supervisor_->refused() ? absl::StatusCode::kAborted : absl::StatusCode::kInternal,
          "the first replay worker " + exit);
    }
    absl::SleepFor(absl::Milliseconds(10));
  }
  pool->supervisor_->StartAll();
  return pool;
}

absl::Status WorkerPool::CheckCanStart(absl::Duration patience) const {
  if (supervisor_->failing_for() <= patience) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("no replay worker has been able to start for ", absl::ToInt64Seconds(patience),
                   " s (--give-up-seconds); the last one ", last_exit(),
                   supervisor_->refused() ? ", for the reason above" : ""));
}

WorkerPool::~WorkerPool() {
  supervisor_.reset();
  back_->Shutdown(absl::ToChronoTime(absl::Now()));
}

}  // namespace probe
