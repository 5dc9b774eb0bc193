// Decides which certificate may call which method. Each RPC names its role in its proto file, with
// the options of proto/probe/v1/access.proto. certs/README.md says the same for users.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "common/net/certificate.h"
#include "query/rpc.h"

namespace probe {

// The method of probe's own that has this path, such as "/probe.v1.QueryService/ListRuns", or null.
const Method* MethodAt(std::string_view path);

// PermissionDenied, in words for the holder, unless it may call the method at `path`. Nobody may
// call a method that has been given no role.
absl::Status Authorize(const Holder& holder, std::string_view path);

}  // namespace probe
