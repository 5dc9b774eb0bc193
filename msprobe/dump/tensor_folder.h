// One step's dump_tensor_data.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/base/digest.h"
#include "common/record/content.h"

namespace probe {

inline constexpr std::string_view kTensorFolder = "dump_tensor_data";

class TensorFolder {
 public:
  explicit TensorFolder(std::filesystem::path path) : path_(std::move(path)) {}

  // Makes the folder, the first time.
  absl::Status Create();
  bool exists() const { return exists_; }
  const std::filesystem::path& path() const { return path_; }

  // Writes a tensor that has content, and returns its file's name: the parts of `place` joined by
  // dots, unless that is unsafe, too long, or the name of another place.
  absl::StatusOr<std::string> Write(std::span<const std::string> place, const v1::Tensor& tensor,
                                    ChunkSource chunks);

 private:
  const std::filesystem::path path_;
  bool exists_ = false;
  // From each name to its place, both as digests.
  absl::flat_hash_map<Digest, Digest> owners_;
};

}  // namespace probe
