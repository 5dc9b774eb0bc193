// `probe compare-grads`. docs/gradients.md describes it.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "cli/output.h"
#include "common/config/python_command.h"
#include "msprobe/gradients/similarity.h"

namespace probe {

struct CompareGradsCommand {
  // Two values of dump_path, or two ranks' folders.
  std::string first;
  std::string second;
  std::string output;  // The folder for the tables and the pictures; empty for none.
  gradients::Limits limits;
  bool pictures = true;
  bool all_pictures = false;
  std::string python = DefaultPython();
  bool json = false;
};
absl::StatusOr<Exit> RunCompareGrads(const CompareGradsCommand& command);

}  // namespace probe
