// Makes a temporary folder that only its owner can read.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/file_failure.h"

namespace probe {

// It is for the owner alone, and the caller removes it. Its path is absolute. With no `parent` it
// is in the system's temporary folder.
inline absl::StatusOr<std::filesystem::path> MakeScratchFolder(
    const std::optional<std::filesystem::path>& parent = std::nullopt) {
  std::error_code ignored;
  const std::filesystem::path within =
      parent.value_or(std::filesystem::temp_directory_path(ignored));
  std::string folder = std::filesystem::absolute(within / "probe-XXXXXX", ignored);
  if (mkdtemp(folder.data()) != nullptr) return folder;
  return FileFailure("create a folder in", within);
}

}  // namespace probe
