// Reads an attempt's records back in bulk.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "probe/v1/query.pb.h"
#include "server/store/reader.h"

namespace probe {

// Passes the answer on in pages of about 1 MiB, until `take` returns false. NotFound if the run has
// no such attempt.
absl::Status ReadCallPages(const StoreReader& reader, uint32_t run,
                           const v1::ReadCallsRequest& request,
                           absl::FunctionRef<bool(const v1::ReadCallsResponse&)> take);

}  // namespace probe
