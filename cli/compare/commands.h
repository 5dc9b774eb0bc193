// `probe compare` and `probe merge_result`. docs/compare.md describes them.
#pragma once

#include <optional>
#include <string>

#include "cli/connection.h"
#include "cli/output.h"

namespace probe {

struct CompareCommand {
  // Runs or dumps; or else msprobe's JSON file, which names them.
  std::string tested;
  std::string reference;
  std::string input;
  // Folders for the workbooks and for the CSV files; empty for none.
  std::string output;
  std::string csv;
  std::string suffix;        // Of their names.
  std::string data_mapping;  // Files.
  std::optional<std::string> layer_mapping;
  v1::CompareOptions options;  // Its ranks, steps, `fuzzy_match` and `exact`.
  GapKinds accepted;
  bool stack_mode = false;
  bool compare_only = false;
  bool json = false;
};
absl::StatusOr<Exit> RunCompare(const Endpoint& endpoint, CompareCommand command);

struct MergeCommand {
  std::string input;
  std::string output;
  std::string config;
};
absl::StatusOr<Exit> RunMergeResult(const MergeCommand& command);

}  // namespace probe
