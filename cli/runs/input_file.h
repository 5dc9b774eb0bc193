// msprobe's JSON file that names the dumps for `compare` or `graph`.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace probe {

struct InputFile {
  std::string tested;
  std::string reference;  // It and the next may be empty.
  std::string stack_path;
  bool progress = true;
};

// Notes the keys that it does not know. Every path that it gives exists, and names no run.
absl::StatusOr<InputFile> ReadInputFile(const std::string& path, bool needs_reference);

}  // namespace probe
