// Reads the monitor's histograms. No index holds them, so they come from the records themselves.
#pragma once

#include "absl/status/status.h"
#include "grpcpp/server_context.h"
#include "probe/v1/browse.pb.h"
#include "server/store/reader.h"

namespace probe {

// Answers BrowseService.ReadHistograms from this server's store. It stops once `caller`, which is
// not null, has gone. ResourceExhausted if the answer would not fit into one message.
absl::Status FillHistograms(const StoreReader& reader, grpc::ServerContext* caller,
                            const v1::ReadHistogramsRequest& request,
                            v1::ReadHistogramsResponse& response);

}  // namespace probe
