// A temporary folder.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace probe {

// It is for the owner alone, and the caller removes it.
inline absl::StatusOr<std::filesystem::path> MakeScratchFolder() {
  std::error_code ignored;
  std::string folder = std::filesystem::temp_directory_path(ignored) / "probe-XXXXXX";
  if (mkdtemp(folder.data()) != nullptr) return folder;
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot create " + folder);
}

}  // namespace probe
