// `probe compare` on two checkpoints. docs/checkpoints.md describes it.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "probe/v1/compare.pb.h"

namespace probe {

// Whether a checkpoint is at that path. A folder that is also a dump, or a check's, is none.
bool NamesCheckpoint(const std::string& name);

// InvalidArgument, saying which, unless both are checkpoints that can be read.
absl::StatusOr<v1::CompareSummary> CompareCheckpointsAt(const std::string& tested,
                                                        const std::string& reference, bool exact);

}  // namespace probe
