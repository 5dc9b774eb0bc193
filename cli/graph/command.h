// `probe graph`. docs/graph.md describes it.
#pragma once

#include <optional>
#include <string>

#include "cli/connection.h"
#include "cli/output.h"

namespace probe {

struct GraphCommand {
  // One run or dump, or two; or else msprobe's JSON file, which names them.
  std::string tested;
  std::string reference;
  std::string input;
  std::string output = "output";
  std::optional<std::string> layer_mapping;  // A file, or empty.
  v1::CompareOptions options;                // Its ranks, steps, `fuzzy_match` and `exact`.
  bool overflow_check = false;
  bool complete_stack = false;
  GapKinds accepted;
  bool json = false;
};
absl::StatusOr<Exit> RunGraph(const Endpoint& endpoint, GraphCommand command);

}  // namespace probe
