// Pages through a run's results.
#pragma once

#include "absl/status/statusor.h"
#include "probe/v1/query.pb.h"
#include "server/store/reader.h"

namespace probe {

// A page ends once it is past this, which keeps it within any client's default limit of 4 MiB.
inline constexpr size_t kMaxPageBytes = 2 << 20;

// A request's page_size, within its limits.
size_t PageSize(uint32_t asked);

// `tokens` gets, for each result, the token of what follows it.
absl::StatusOr<v1::ListResultsResponse> ListPage(
    const StoreReader& reader, uint32_t run, const v1::ListResultsRequest& request,
    google::protobuf::RepeatedPtrField<std::string>* tokens = nullptr);

}  // namespace probe
