// Tells which kind of checkpoint is at a path, and opens it. docs/checkpoints.md lists the kinds.
#pragma once

#include <filesystem>

#include "comparator/analysis/compare/checkpoints/checkpoint.h"

namespace probe {

// Whether the path is a file or a folder that is meant as a checkpoint, though it may be damaged.
bool IsCheckpoint(const std::filesystem::path& path);

// Reads the names, the shapes and the plain values, and runs nothing that a file holds. Tensors are
// read when they are opened. Errors name the file, and say what is wrong with it.
absl::StatusOr<Checkpoint> OpenCheckpoint(const std::filesystem::path& path);

}  // namespace probe
