#include "server/cluster/group.h"

namespace probe {

Group::Group(const Options& options, StoreShard::Parts parts)
    : background_{.has_gone = [this] { return stopping_.load(); }, .limit = absl::Minutes(5)},
      own_(WithChecks(parts)),
      shards_(Connect(options), options.addresses.empty() ? 0 : options.ordinal),
      shard_service_(ShardServices(), own_,
                     std::bind_front(AdmitPeer, Seat{shards_.own(), shards_.size()})),
      ranks_({parts.scheduler, parts.worker_problem}),
      rank_watcher_(shards_, background_, ranks_,
                    std::bind_front(&StoreWriter::steps_marked, &parts.store.writer)),
      outlier_watcher_(shards_, background_, outliers_,
                       std::bind_front(&StoreWriter::last_peer_mark, &parts.store.writer)),
      failure_watch_(shards_, background_, parts.store) {
  if (options.expired != nullptr)
    sync_.emplace(shards_, background_, parts.store, *options.expired);
}

StoreShard::Parts Group::WithChecks(StoreShard::Parts parts) {
  parts.compare_now = [this](const v1::CompareNowRequest& request) {
    return (request.check() == outliers_.kind() ? outlier_watcher_ : rank_watcher_)
        .CheckNow(request.run());
  };
  return parts;
}

std::vector<Shards::Member> Group::Connect(const Options& options) {
  if (options.addresses.empty()) return {{&own_}};
  std::vector<Shards::Member> members;
  for (const std::string& address : options.addresses) {
    const Seat seat{members.size(), options.addresses.size()};
    Endpoint endpoint = options.endpoint;
    endpoint.address = address;
    const Queries* shard = &own_;
    if (seat.ordinal != options.ordinal) shard = &peers_.emplace_back(std::move(endpoint), seat);
    members.push_back({shard, address});
  }
  return members;
}

void Group::Serve(grpc::ServerBuilder& builder) {
  engine_services_.RegisterWith(builder);
  if (shards_.size() > 1) shard_service_.RegisterWith(builder);
}

}  // namespace probe
