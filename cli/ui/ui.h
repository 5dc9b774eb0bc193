// `probe ui`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/output.h"
#include "common/net/channel.h"

namespace probe {

struct UiOptions {
  std::vector<std::string> names;  // As for ui::Catalog::Open.
  std::optional<int> port;         // Unset: the usual one, or else any. 0: any.
};

// Prints the page's address, which holds a new secret, and serves it until a signal ends the
// process. Returns only an error.
absl::StatusOr<Exit> RunUi(const Endpoint& endpoint, const UiOptions& options);

}  // namespace probe
