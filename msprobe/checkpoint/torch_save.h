// Reads what torch.save has written of a model, an optimizer or anything that holds them.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "msprobe/checkpoint/chunks.h"
#include "msprobe/dump/pickle.h"

namespace probe {

// Enough for a distributed checkpoint with about three million chunks.
inline constexpr PickleLimits kCheckpointPickles{.opcodes = 256 << 20, .text_bytes = 1 << 30};

// In both, `bytes` are the whole of `file` or a part of it, and errors name the file.

// Adds the values, under `path`. A tensor's CRC is checked when it is opened.
absl::Status AddTorchSave(const std::shared_ptr<const MappedFile>& file, std::string_view bytes,
                          const std::vector<std::string>& path, Checkpoint& checkpoint);

// For bytes that hold just one tensor. It checks the CRC.
absl::StatusOr<TensorChunk> ReadTorchChunk(const std::shared_ptr<const MappedFile>& file,
                                           std::string_view bytes);

}  // namespace probe
