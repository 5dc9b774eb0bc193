// Which role may call which method, and which methods are logged with their caller.
// certs/README.md says the same for users.
#pragma once

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "common/net/certificate.h"

namespace probe {

// The role that `method`, such as "/probe.v1.QueryService/ListRuns", needs: empty if any accepted
// certificate will do. Nothing if there is no rule for it, and then nobody may call it.
std::optional<std::string_view> RoleFor(std::string_view method);

// The word under which calls of `method` are logged with their caller, such as "recheck". It is
// empty for a method that is not logged.
std::string_view ActionOf(std::string_view method);

// The same for the method that takes requests of this type, such as "probe.v1.RecheckRequest".
std::string_view ActionOfRequest(std::string_view type);

// PermissionDenied, in words for the holder, unless it may call `method`.
absl::Status Authorize(const Holder& holder, std::string_view method);

}  // namespace probe
