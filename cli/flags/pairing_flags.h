// The flags that say what is compared with what, which `compare` and `graph` share.
#pragma once

#include <optional>
#include <string>

#include "cli/flags/command_line.h"

namespace probe {

inline void AddPairingFlags(CLI::App& command, v1::CompareOptions& options,
                            std::optional<std::string>& layer_mapping) {
  AddNumbers(command, "--rank", "ranks", *options.mutable_ranks());
  AddNumbers(command, "--step", "steps", *options.mutable_steps());
  command.add_flag_callback(
      "--exact", [&] { options.set_exact(true); }, "Put nothing down to rounding");
  command.add_flag_callback(
      "-f,--fuzzy_match", [&] { options.set_fuzzy_match(true); },
      "Pair modules whatever their classes");
  command
      .add_option_function<std::string>(
          "-lm,--layer_mapping", [&](const std::string& file) { layer_mapping = file; },
          "A YAML file that says how the reference names each class's children")
      ->expected(0, 1);
}

}  // namespace probe
