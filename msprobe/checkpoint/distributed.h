// Reads the folders that torch.distributed.checkpoint writes.
#pragma once

#include <filesystem>
#include <vector>

#include "comparator/analysis/compare/checkpoints/checkpoint.h"

namespace probe {

// `metadata` is a folder's .metadata, or all the __N.metadata that its ranks wrote each for itself.
// The tensors are whole, however many ranks saved them. Errors name the file.
absl::Status AddDistributed(const std::vector<std::filesystem::path>& metadata,
                            Checkpoint& checkpoint);

}  // namespace probe
