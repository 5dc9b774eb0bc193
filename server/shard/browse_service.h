// Answers BrowseService.
#pragma once

#include <span>

#include "probe/v1/browse.grpc.pb.h"
#include "server/ingest/presence.h"
#include "server/store/reader.h"

namespace probe {

inline constexpr uint32_t kMaxWindow = 1000;

// How many of the counted calls have an outcome that the filter admits.
uint64_t CallsWith(const v1::Filter& filter, const v1::Counts& counts);

// The three steps of a map. In a group, each server takes the first and the last. They stop once
// `caller`, which is not null, has gone.
absl::Status MeasureMap(const StoreReader& reader, grpc::ServerContext* caller,
                        const v1::MapRunRequest& request, v1::MapExtent& extent);
absl::StatusOr<v1::MapFrame> FrameMap(const v1::MapRunRequest& request,
                                      std::span<const v1::MapExtent> extents);
absl::Status FillMap(const StoreReader& reader, grpc::ServerContext* caller,
                     const v1::MapFrame& frame, v1::MapRunResponse& response);

class BrowseService final : public v1::BrowseService::Service {
 public:
  BrowseService(const StoreReader& reader, const Presence& presence)
      : reader_(reader), presence_(presence) {}

  grpc::Status ReadWindow(grpc::ServerContext*, const v1::ReadWindowRequest*,
                          v1::ReadWindowResponse*) override;
  grpc::Status MapRun(grpc::ServerContext*, const v1::MapRunRequest*, v1::MapRunResponse*) override;
  grpc::Status ReadHistograms(grpc::ServerContext*, const v1::ReadHistogramsRequest*,
                              v1::ReadHistogramsResponse*) override;

 private:
  const StoreReader& reader_;
  const Presence& presence_;
};

}  // namespace probe
