// The YAML files of a comparison. Every error names the file, and the line at fault.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "probe/v1/compare.pb.h"

namespace probe {

absl::Status ReadDataMapping(const std::string& path, v1::CompareOptions& options);
absl::Status ReadLayerMapping(const std::string& path, v1::CompareOptions& options);
absl::Status ReadJoinDimensions(const std::string& path, v1::CompareOptions& options);

struct MergeConfig {
  std::vector<std::string> apis;     // Never empty.
  std::vector<std::string> metrics;  // Empty: all.
};
// `metrics` are those that may be asked for.
absl::StatusOr<MergeConfig> ReadMergeConfig(const std::string& path,
                                            const std::vector<std::string>& metrics);

}  // namespace probe
