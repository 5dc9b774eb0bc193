// The browse service of a server in a group. It answers as one server would that had every rank.
#pragma once

#include "probe/v1/browse.grpc.pb.h"
#include "server/cluster/peers.h"
#include "server/store/reader.h"

namespace probe {

class ClusterBrowseService final : public v1::BrowseService::Service {
 public:
  // Adds to `answers` what it will ask the servers. Borrows `peers` and `reader`.
  ClusterBrowseService(Peers& peers, Answers& answers, const StoreReader& reader);

  // The results that it skips are fetched from the servers too, to find their order.
  grpc::Status ReadWindow(grpc::ServerContext*, const v1::ReadWindowRequest*,
                          v1::ReadWindowResponse*) override;
  grpc::Status MapRun(grpc::ServerContext*, const v1::MapRunRequest*, v1::MapRunResponse*) override;
  grpc::Status ReadHistograms(grpc::ServerContext*, const v1::ReadHistogramsRequest*,
                              v1::ReadHistogramsResponse*) override;

 private:
  Peers& peers_;
};

}  // namespace probe
