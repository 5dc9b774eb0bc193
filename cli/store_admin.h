// The commands that look after a store. Each prints its answer, and returns its exit status.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/connection.h"
#include "cli/output.h"

namespace probe {

// One that cannot be deleted does not hold up the others.
absl::StatusOr<Exit> RunDelete(const Connection& server, const std::vector<std::string>& runs,
                               bool force);

absl::StatusOr<Exit> RunBackup(const Connection& server, const std::string& folder);
absl::StatusOr<Exit> RunRestore(const std::string& backup, const std::string& folder);

absl::StatusOr<Exit> RunCheckStore(const Connection& server, bool json);
// Becomes probe-server, which can read the folder, and so returns only an error.
absl::StatusOr<Exit> RunCheckStoppedStore(const std::string& folder, bool json);

}  // namespace probe
