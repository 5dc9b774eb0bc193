// The commands of `probe` that look at single tensors. docs/diagnosis.md describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/commands.h"

namespace probe {

// A .npy or .pt file, or one tensor of a run or a dump.
struct TensorChoice {
  std::string source;
  std::string name;   // Empty for a file.
  v1::Filter filter;  // Its ranks, steps and attempts.
};

struct TensorOptions {
  TensorChoice tensor;
  std::string output;  // Empty: none.
  int64_t shown = 128;
  bool json = false;
};
absl::StatusOr<Exit> RunTensor(const Endpoint& endpoint, const TensorOptions& options);

struct DiffOptions {
  TensorChoice left, right;  // With no names, they may be folders of files.
  // Unset: chosen for each pair of tensors, as difference.h describes.
  std::optional<double> atol;
  std::optional<double> rtol;
  int64_t shown = 20;
  bool save_text = false;
  std::string csv_folder;  // Empty: none.
  bool json = false;
};
absl::StatusOr<Exit> RunDiff(const Endpoint& endpoint, DiffOptions options);

struct FindOptions {
  TensorChoice records;  // Its name is a prefix.
  uint64_t limit = 0;    // Of records; 0 for none.
  bool json = false;
};
absl::StatusOr<Exit> RunFind(const Endpoint& endpoint, const FindOptions& options);

}  // namespace probe
