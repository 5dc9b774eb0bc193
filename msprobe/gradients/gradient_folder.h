// Reads what task grad_probe wrote, whether probe's or msprobe's.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace probe::gradients {

// One row of a step's summary.
struct Gradient {
  std::string name;
  std::vector<int64_t> shape;
  int64_t elements = 0;
  double norm = 0;
};

// Element i is bit i % 8 of byte i / 8. A zero has neither bit, and a NaN both.
struct Signs {
  std::string positive;
  std::string negative;  // Empty for msprobe's file, which tells only what is positive.
};

// The folders "rank<r>" of a dump_path, by rank. Empty if it has none.
std::map<uint64_t, std::filesystem::path> RankFolders(const std::filesystem::path& root);
// The summaries of a rank's folder, by step. Likewise.
std::map<uint64_t, std::filesystem::path> Summaries(const std::filesystem::path& rank);

// The errors of these two name the file. FailedPrecondition for a summary of level L0.
absl::StatusOr<std::vector<Gradient>> ReadSummary(const std::filesystem::path& file);
absl::StatusOr<Signs> ReadSigns(const std::filesystem::path& rank, uint64_t step,
                                const Gradient& gradient);

}  // namespace probe::gradients
