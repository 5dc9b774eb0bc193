// Which server takes a stream that comes from a file: a spool, a shared folder or an import.
#pragma once

#include <map>

#include "probe/v1/ingest.pb.h"
#include "server/cluster/fan_out.h"

namespace probe {

// The rest of an attempt must go where its beginning is, since it names the tensors that are there.
// A new one goes where its client would send it. Thread-safe.
class Placement final : public v1::PlacementService::Service {
 public:
  // Borrows `peers`.
  explicit Placement(Peers& peers) : peers_(peers) {}

  grpc::Status Place(grpc::ServerContext* context, const v1::PlaceRequest* request,
                     v1::PlaceResponse* response) override;

  // Whether it is for this server to take the stream from a folder that they all watch.
  absl::StatusOr<bool> IsOwn(const v1::Hello& hello);

 private:
  Peers& peers_;
  absl::Mutex mu_;
  // By token: when a stream was found to be another's. Its files are met again at each listing.
  std::map<std::string, absl::Time> foreign_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
