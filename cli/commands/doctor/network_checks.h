// The steps below TLS, one at a time, so that `probe doctor` can say which one fails.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace probe {

// The host's addresses, as numbers.
absl::StatusOr<std::vector<std::string>> LookUp(const std::string& host);

// Opens a TCP connection to one of LookUp's addresses, and closes it. An error says what to try.
absl::Status Knock(const std::string& address, const std::string& port, absl::Duration limit);

}  // namespace probe
