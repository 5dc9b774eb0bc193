// The engine's handlers for the requests that change a run or look after a store, and what
// retention shares with them.
#pragma once

#include "query/engine/sharded_run.h"

namespace probe {

// The reason why a run is not deleted while this rank is connected.
absl::Status StillUploading(uint32_t rank);

// Deletes the job from each of its holders, and returns the bytes that it took.
absl::StatusOr<uint64_t> DeleteEverywhere(const FanOut& fan_out, const ShardedRun& run, bool force);

}  // namespace probe
