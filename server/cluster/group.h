// A Group is this server's view of all the servers that share its runs: a shard for each, the
// engine that answers queries over them, and the threads that watch its runs. A lone server is a
// group of one, and calls its only shard directly. docs/servers.md is the manual.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "query/engine/query_engine.h"
#include "server/cluster/cluster_sync.h"
#include "server/cluster/peer_shard.h"
#include "server/query_service.h"
#include "server/shard/store_shard.h"
#include "server/watch/failure_watch.h"
#include "server/watch/outlier_check.h"
#include "server/watch/rank_comparer.h"

namespace probe {

// A query asks the shards, and they answer from their stores alone. CompareNow is the one request
// that asks in turn, and never for another CompareNow, so no call waits on itself. Thread-safe.
class Group {
 public:
  struct Options {
    // Of every server, this one included. Empty for a lone server.
    std::vector<std::string> addresses;
    size_t ordinal = 0;
    // How to connect to the others. Its address is ignored.
    Endpoint endpoint;
    // Where retention names the runs to delete from every server. Null for a lone server.
    ExpiredRuns* expired = nullptr;
  };

  // It fills in `parts.compare_now`. What the arguments refer to must outlive this object.
  Group(const Options& options, StoreShard::Parts parts);
  ~Group() { Stop(); }

  const Queries& engine() const { return engine_; }
  // The caller of the requests that belong to no query.
  const Caller& background() const { return background_; }

  // Registers the engine's services, and ShardService if there are other servers.
  void Serve(grpc::ServerBuilder& builder);
  // Cuts short whatever it is asking of other servers in the background.
  void Stop() { stopping_ = true; }

 private:
  StoreShard::Parts WithChecks(StoreShard::Parts parts);
  std::vector<Shards::Member> Connect(const Options& options);

  std::atomic<bool> stopping_ = false;
  const Caller background_;
  const StoreShard own_;
  std::list<PeerShard> peers_;
  const Shards shards_;
  const QueryEngine engine_{shards_};
  QueryServices engine_services_{EngineServices(), engine_};
  QueryServices shard_service_;
  RankComparer ranks_;
  OutlierCheck outliers_;
  // These have threads, and so come last. Each check has its own, since one can take minutes.
  StepWatcher rank_watcher_;
  StepWatcher outlier_watcher_;
  FailureWatch failure_watch_;
  std::optional<ClusterSync> sync_;
};

}  // namespace probe
