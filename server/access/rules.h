// Which role may call which method. certs/README.md says the same for users.
#pragma once

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "common/certificate.h"

namespace probe {

// The role that `method`, such as "/probe.v1.QueryService/ListRuns", needs: empty if any accepted
// certificate will do. Nothing if there is no rule for it, and then nobody may call it.
std::optional<std::string_view> RoleFor(std::string_view method);

// PermissionDenied, in words for the holder, unless it may call `method`.
absl::Status Authorize(const Holder& holder, std::string_view method);

}  // namespace probe
