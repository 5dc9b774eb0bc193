// A Group owns the services and threads that a server has only when it is one of several.
// docs/servers.md is the manual.
#pragma once

#include "grpcpp/server_builder.h"
#include "server/cluster/admin_service.h"
#include "server/cluster/browse_service.h"
#include "server/cluster/cluster_sync.h"
#include "server/cluster/due_steps.h"
#include "server/cluster/monitor_service.h"
#include "server/cluster/placement.h"
#include "server/cluster/query_service.h"
#include "server/cluster/store_answers.h"
#include "server/server_config.h"
#include "server/watch/outlier_watcher.h"

namespace probe {

// A query asks the servers, this one too, and they answer from their stores alone. Comparing ranks
// is the one answer that asks in turn, and only such questions. So no call waits on itself.
class Group {
 public:
  // Borrows `own`'s parts and `expired`.
  Group(const ServerConfig& config, const std::vector<std::string>& addresses, const OwnParts& own,
        ExpiredRuns& expired);
  ~Group() { Stop(); }

  // In place of the server's own services for queries and administration.
  void Serve(grpc::ServerBuilder& builder);
  // Cuts short whatever it is asking in the background.
  void Stop() { peers_.Stop(); }

  Placement& placement() { return placement_; }

 private:
  Answers answers_;
  Peers peers_;
  ClusterQueryService queries_;
  ClusterMonitorService monitor_{peers_};
  ClusterAdminService admin_;
  ClusterBrowseService browse_;
  Placement placement_;
  ClusterDueSteps due_;
  // These have threads, which need all of the answers.
  std::optional<RankComparer> comparer_;
  std::optional<OutlierWatcher> watch_;
  std::optional<ClusterSync> sync_;
};

}  // namespace probe
