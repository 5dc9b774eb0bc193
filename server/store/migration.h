// A migration rewrites a store of an earlier format into the present one, once, when a server opens
// it. No other code knows how the earlier formats differed. docs/storage.md lists them.
#pragma once

#include "absl/status/status.h"
#include "server/store/writer.h"

namespace probe {

// Does nothing to a store that is up to date. Call it before the store is used for anything else.
// If it fails or is killed, nothing is lost, and the next call goes on from where it stopped.
absl::Status MigrateStore(Database& database, const StoreReader& reader, StoreWriter& writer);

// A store that is only inspected is not migrated. This gives FailedPrecondition, with the remedy,
// if the present code would then miss some of its tensors.
absl::Status CheckReadableUnmigrated(const Database& database);

}  // namespace probe
