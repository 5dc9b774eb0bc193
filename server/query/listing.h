// Pages through a run's results.
#pragma once

#include "absl/status/statusor.h"
#include "probe/v1/query.pb.h"
#include "server/store/reader.h"

namespace probe {

// A request's page_size, within its limits.
size_t PageSize(uint32_t asked);

absl::StatusOr<v1::ListResultsResponse> ListPage(const StoreReader& reader, uint32_t run,
                                                 const v1::ListResultsRequest& request);

}  // namespace probe
