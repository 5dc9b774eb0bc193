#include "server/server.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/files.h"
#include "common/net/channel.h"
#include "grpc/health/v1/health.pb.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/grpcpp.h"
#include "server/access/audit_log.h"
#include "server/access/gate.h"
#include "server/admin/metrics.h"
#include "server/cluster/group.h"
#include "server/cluster/membership.h"
#include "server/cluster/placement.h"
#include "server/ingest/folder_watch.h"
#include "server/ingest/ingest_service.h"
#include "server/log.h"
#include "server/replay/remote_service.h"
#include "server/replay/replay_service.h"
#include "server/store/migration.h"
#include "server/watch/webhook.h"

namespace probe {
namespace {

// A connection with no call, such as that of a client that was refused, is closed after this.
constexpr int kIdleMilliseconds = 120'000;
// How far a client may send beyond the message that is being read. gRPC's own choice grows when the
// disk is slow. Twice this speeds a lone client by a tenth, and takes 1 MiB more for each busy one.
constexpr int kLookaheadBytes = 512 << 10;
constexpr int kMostQueries = 1024;
// Of the tensors written last, for the workers to find in the page cache.
constexpr uint64_t kCachedChunkBytes = 512 << 20;

// gRPC gives no reason when it cannot listen, and is content with one of a name's addresses even if
// another server has the rest. So ask the system first.
absl::Status CheckCanListen(std::string_view verb, std::string host, int port) {
  const std::string what = absl::StrCat("cannot ", verb, " on ", JoinHostPort(host, port));
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), absl::StrCat(port).c_str(), &wanted, &found) != 0) {
    return absl::InvalidArgumentError(what + ": the host name does not resolve");
  }
  int error = -1;
  for (const addrinfo* at = found; at != nullptr && error != EADDRINUSE; at = at->ai_next) {
    const int trial = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const int on = 1;
    const bool bound = trial >= 0 &&
                       setsockopt(trial, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                       bind(trial, at->ai_addr, at->ai_addrlen) == 0;
    if (bound || error != 0 || errno == EADDRINUSE) error = bound ? 0 : errno;
    if (trial >= 0) close(trial);
  }
  freeaddrinfo(found);
  if (error == EADDRINUSE) return absl::FailedPreconditionError(what + ": the port is in use");
  return absl::ErrnoToStatus(error, what);
}

Endpoint WayToPeers(const ServerConfig& config) {
  Endpoint endpoint = Endpoint::Of(
      {.tls_path = config.tls_path, .tls_passphrase_file = config.tls_passphrase_file});
  endpoint.side = TlsSide::kServer;
  return endpoint;
}

}  // namespace

struct Server::Parts {
  ~Parts() {
    metrics.reset();
    if (front != nullptr) front->GetHealthCheckService()->Shutdown();
    if (housekeeper) housekeeper->Stop();
    if (group) group->Stop();
    if (front != nullptr) front->Shutdown(absl::ToChronoTime(absl::Now()));
    pool.reset();
  }

  absl::Status Open(const ServerConfig& config) {
    ABSL_RETURN_IF_ERROR(config.store.Validate());
    ABSL_ASSIGN_OR_RETURN(database, Database::Open(config.data));
    ABSL_RETURN_IF_ERROR(
        NoteGroupSize(*database, std::max<size_t>(peers.size(), 1), config.fewer_peers));
    reader.emplace(*database, [this](const DamagedChunk& chunk) { writer->NoteDamage(chunk); });
    // Passes over the queue's deleted keys now, which the first summary would otherwise have to.
    reader->QueueEnds().IgnoreError();
    ABSL_ASSIGN_OR_RETURN(
        writer,
        StoreWriter::Create(*database, *reader,
                            config.workers == 0 && !config.remote_workers ? 0 : kCachedChunkBytes,
                            config.store.disk));
    ABSL_RETURN_IF_ERROR(MigrateStore(*database, *reader, *writer));
    const Store store{*database, *reader, *writer, presence};
    ExpiredRuns* const shared_expiry = alone() ? nullptr : &expired;
    housekeeper.emplace(store, config.store, shared_expiry);
    housekeeper->Start();
    scheduler.emplace(*reader, *writer, config.replay);
    webhook.emplace(config.webhook_url, store);
    const Destination destination{store, [this] { scheduler->Wake(); },
                                  [this] { return WorkerProblem().empty(); }};
    ingest.emplace(destination, config.uploads);
    arrivals = destination.arrivals;
    dispatcher.emplace(*reader, *writer, *scheduler);
    replay.emplace(*dispatcher);
    if (config.remote_workers) remote_replay.emplace(*dispatcher);
    const auto reload_settings = [file = config.file]() -> absl::StatusOr<ReplaySettings> {
      ABSL_ASSIGN_OR_RETURN(ServerConfig fresh, LoadServerConfig(file));
      return fresh.replay;
    };
    group.emplace(Group::Options{peers, static_cast<size_t>(config.ordinal), WayToPeers(config),
                                 shared_expiry},
                  StoreShard::Parts{store, *scheduler, *housekeeper,
                                    [this] { return WorkerProblem(); }, reload_settings});
    FolderWatch::Options folder{config.nfs_path};
    if (!alone()) {
      placement.emplace(group->engine(), group->background());
      folder.is_own = std::bind_front(&Placement::IsOwn, &*placement);
    }
    if (!config.nfs_path.empty()) {
      ABSL_ASSIGN_OR_RETURN(watch, FolderWatch::Start(std::move(folder), destination));
    }
    return absl::OkStatus();
  }

  absl::Status StartOperations(const ServerConfig& config) {
    operations.emplace(OperationsService::Sources{
        *reader, presence, writer->disk(), calls, gate.get(), WantedWorkers(config),
        [this] { return dispatcher->workers().load(); }, [this] { return WorkerProblem(); }});
    if (config.metrics_port < 0) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(metrics, MetricsServer::Start(config.metrics_host, config.metrics_port,
                                                        *operations, *arrivals));
    const std::string where = JoinHostPort(config.metrics_host, metrics->port());
    LogEvent(Level::kInfo, "metrics", absl::StrCat("metrics are at http://", where, "/metrics"),
             {{"address", where}});
    return absl::OkStatus();
  }

  absl::Status Listen(const ServerConfig& config) {
    grpc::EnableDefaultHealthCheckService(true);
    // Linking a health message is what lets reflection describe that service.
    (void)grpc::health::v1::HealthCheckRequest::descriptor();
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    // The last resort, for half-received messages: it works by breaking streams.
    builder.SetResourceQuota(
        grpc::ResourceQuota().Resize(2 * (config.uploads.mib << 20)).SetMaxThreads(kMostQueries));
    int port = 0;
    address = JoinHostPort(config.host, config.port);
    std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>>
        interceptors;
    interceptors.push_back(calls.NewInterceptors());
    interceptors.push_back(NewAuditInterceptors());
    builder.experimental().SetInterceptorCreators(std::move(interceptors));
    const auto credentials = gate ? gate->credentials() : grpc::InsecureServerCredentials();
    builder.AddListeningPort(address, credentials, &port)
        .AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleMilliseconds)
        .SetMaxReceiveMessageSize(kMaxMessageBytes)
        .AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0)
        .AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kLookaheadBytes)
        .AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 1 << 20)
        .AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0)
        .AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 3 * kKeepaliveMilliseconds)
        .AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                            kKeepaliveMilliseconds / 2)
        .RegisterService(&*ingest)
        .RegisterService(&*operations);
    group->Serve(builder);
    if (remote_replay) builder.RegisterService(&*remote_replay);
    front = builder.BuildAndStart();
    if (front == nullptr) return absl::UnavailableError("cannot listen on " + address);
    address = JoinHostPort(config.host, port);
    return absl::OkStatus();
  }

  std::string WorkerProblem() {
    if (dispatcher->workers() > 0) return scheduler->problem();
    if (pool) return "no replay worker is running; the last one " + pool->last_exit();
    return remote_replay ? "no remote worker is connected" : "the server runs no replay workers";
  }

  bool alone() const { return peers.size() <= 1; }

  std::vector<std::string> peers;
  OpenCalls calls;
  std::unique_ptr<Gate> gate;  // Null in plaintext.
  std::unique_ptr<Database> database;
  std::optional<StoreReader> reader;
  std::unique_ptr<StoreWriter> writer;
  Presence presence;
  ExpiredRuns expired;
  std::optional<Housekeeper> housekeeper;
  std::optional<Webhook> webhook;
  std::optional<Scheduler> scheduler;
  std::optional<IngestService> ingest;
  std::optional<JobDispatcher> dispatcher;

  std::optional<ReplayService> replay;
  std::optional<RemoteReplayService> remote_replay;
  std::shared_ptr<Arrivals> arrivals;
  std::optional<OperationsService> operations;
  std::unique_ptr<MetricsServer> metrics;
  std::unique_ptr<WorkerPool> pool;  // Null if it runs no workers of its own.
  std::optional<Group> group;
  std::optional<Placement> placement;
  std::unique_ptr<FolderWatch> watch;
  std::unique_ptr<grpc::Server> front;
  std::string address;
};

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerConfig& config) {
  PrepareGrpc();
  auto parts = std::make_unique<Parts>();
  ABSL_ASSIGN_OR_RETURN(parts->peers, PeerAddresses(config.peers, config.ordinal));
  if (!config.tls_path.empty()) {
    ABSL_ASSIGN_OR_RETURN(
        parts->gate,
        Gate::Open({config.tls_path, TlsSide::kServer, config.tls_passphrase_file}, parts->calls));
    if (!parts->alone()) ABSL_RETURN_IF_ERROR(CheckCanCallPeers(parts->gate->folder()));
  }
  ABSL_RETURN_IF_ERROR(CheckCanListen("listen", config.host, config.port));
  if (config.metrics_port >= 0) {
    ABSL_RETURN_IF_ERROR(CheckCanListen("serve metrics", config.metrics_host, config.metrics_port));
  }
  ABSL_RETURN_IF_ERROR(MakeFolder(config.replay.error_data_path));
  ABSL_RETURN_IF_ERROR(parts->Open(config));
  if (WantedWorkers(config) > 0) {
    ABSL_ASSIGN_OR_RETURN(parts->pool, WorkerPool::Start(config, *parts->replay));
  }
  ABSL_RETURN_IF_ERROR(parts->StartOperations(config));
  ABSL_RETURN_IF_ERROR(parts->Listen(config));
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Server::~Server() = default;

absl::Status Server::Drain(absl::Duration limit) {
  const absl::Time deadline = absl::Now() + limit;
  parts_->front->GetHealthCheckService()->Shutdown();
  parts_->group->Stop();
  parts_->watch.reset();
  parts_->presence.Dismiss();
  if (parts_->remote_replay) parts_->remote_replay->Dismiss();
  parts_->housekeeper->Stop();
  parts_->front->Shutdown(absl::ToChronoTime(deadline));
  return parts_->writer->Sync();
}

const std::string& Server::address() const { return parts_->address; }

}  // namespace probe
