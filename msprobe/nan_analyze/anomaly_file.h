// Writes the origins of the first NaN as the JSON file that msprobe's nan_analyze writes.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "probe/v1/diagnosis.pb.h"

namespace probe {

// Makes the folder if need be, and returns the file's path.
absl::StatusOr<std::filesystem::path> WriteAnomalyFile(const std::filesystem::path& folder,
                                                       const v1::FindFirstNanResponse& found);

}  // namespace probe
