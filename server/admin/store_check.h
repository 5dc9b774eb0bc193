// Reads a whole store, and works out again all that it keeps twice.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "probe/v1/admin.pb.h"
#include "server/store/database.h"
#include "server/store/writer.h"

namespace probe {

// Uploads and verdicts may go on meanwhile, but nothing may be removed. Fails only if `cancelled`.
absl::StatusOr<v1::CheckStoreResponse> CheckStore(const Database& database,
                                                  absl::FunctionRef<bool()> cancelled,
                                                  const DamageListener& on_damage = nullptr);

// The same for a running server, which also logs what is found and remembers it for `probe status`.
// Chunks that are marked as damaged and now read right are healed.
absl::StatusOr<v1::CheckStoreResponse> CheckStoreAndRemember(Database& database,
                                                             StoreWriter& writer,
                                                             absl::FunctionRef<bool()> cancelled);

// Of a store that no server has open, or of a backup. Changes nothing.
absl::StatusOr<v1::CheckStoreResponse> CheckStoppedStore(const std::string& folder);

// Prints that check, and returns the exit status.
int ReportOnStoppedStore(const std::string& folder, bool json);

}  // namespace probe
