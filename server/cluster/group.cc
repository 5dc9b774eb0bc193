#include "server/cluster/group.h"

#include "server/cluster/watched_runs.h"

namespace probe {
namespace {

Endpoint WayToPeers(const ServerConfig& config) {
  Endpoint endpoint = Endpoint::Of(
      {.tls_path = config.tls_path, .tls_passphrase_file = config.tls_passphrase_file});
  endpoint.side = TlsSide::kServer;
  return endpoint;
}

}  // namespace

Group::Group(const ServerConfig& config, const std::vector<std::string>& addresses,
             const OwnParts& own, ExpiredRuns& expired)
    : answers_(config.ordinal, addresses.size()),
      peers_(addresses, config.ordinal, WayToPeers(config), answers_),
      queries_(peers_),
      admin_(peers_, own.admin),
      browse_(peers_, answers_, own.reader),
      placement_(peers_),
      due_(peers_) {
  AddStoreAnswers(own, answers_);
  AddMonitorAnswers(own, answers_);
  answers_.Add<v1::CompareRanksQuestion, v1::Done>(
      [this](auto*, const v1::CompareRanksQuestion& question, auto&) -> absl::Status {
        ABSL_ASSIGN_OR_RETURN(const DueSteps::Run run, FindRunToCompare(peers_, question.run()));
        return question.monitoring() ? watch_->CompareNow(run) : comparer_->CompareNow(run);
      });
  comparer_.emplace(due_);
  watch_.emplace(std::make_unique<ClusterWatchedRuns>(peers_));
  sync_.emplace(peers_, own.reader, own.writer, own.presence, expired);
}

void Group::Serve(grpc::ServerBuilder& builder) {
  builder.RegisterService(&answers_)
      .RegisterService(&queries_)
      .RegisterService(&monitor_)
      .RegisterService(&admin_)
      .RegisterService(&browse_)
      .RegisterService(&placement_);
}

}  // namespace probe
