// Writes a tensor as torch.save would, without torch.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "common/record/content.h"
#include "probe/v1/record.pb.h"

namespace probe {

// Replaces `path`, in one step, with a contiguous CPU copy of a valid `tensor` that has content.
// torch.load(weights_only=True) reads it.
absl::Status WriteTorchFile(const std::filesystem::path& path, const v1::Tensor& tensor,
                            ChunkSource chunks);

}  // namespace probe
