// All that a server has only when it is one of several. docs/servers.md is the manual.
#pragma once

#include "grpcpp/server_builder.h"
#include "server/browse/spread_browse.h"
#include "server/monitor/peer_watch.h"
#include "server/peers/errands.h"
#include "server/peers/placement.h"
#include "server/peers/spread_admin.h"
#include "server/peers/spread_monitor.h"
#include "server/peers/spread_queries.h"
#include "server/peers/spread_steps.h"
#include "server/peers/store_answers.h"
#include "server/server_config.h"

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
  SpreadQueries queries_;
  SpreadMonitor monitor_{peers_};
  SpreadAdmin admin_;
  SpreadBrowse browse_;
  Placement placement_;
  SpreadDueSteps due_;
  // These have threads, which need all of the answers.
  std::optional<RankComparer> comparer_;
  std::optional<PeerWatch> watch_;
  std::optional<Errands> errands_;
};

}  // namespace probe
