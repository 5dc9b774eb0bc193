// Finds the step and the parameter at which the gradients of two runs part. docs/gradients.md gives
// the rule.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace probe::gradients {

struct Limits {
  double least_at_first = 0.97;  // Similarity, at a parameter's first step.
  double most_fall = 0.03;       // Of similarity, from one compared step to the next.
  double norm_tolerance = 0.1;   // As a share of the greater norm.
};

// The first time that one parameter shows one kind of trouble.
struct Finding {
  enum class Kind { kNotFinite, kMissing, kDirection, kMagnitude };
  Kind kind = Kind::kDirection;
  uint64_t step = 0;
  size_t parameter = 0;  // In Similarities::parameters.
  std::optional<double> similarity;
  std::string reason;
};

// By step; unset where the two runs could not be compared.
using Series = std::vector<std::optional<double>>;

struct Similarities {
  struct Parameter {
    std::string name;
    Series series;
  };

  std::vector<uint64_t> steps;  // Those of both runs.
  std::vector<Parameter> parameters;
  Series summary;
  std::vector<Finding> findings;  // The earliest first, and within a step the least similar.
  uint64_t compared = 0;          // Pairs of gradients.
  uint64_t negligible = 0;        // Of those, the ones that were too small to judge.
  uint64_t unpaired_steps = 0;    // Of just one run.
};

struct Listener {
  // For a file that cannot be used. The rest is still compared.
  std::function<void(std::string_view)> problem;
  std::function<void(uint64_t step)> begins_step;
};

// Of two ranks' folders, in either order. Fails if they have no step in common, or no signs.
absl::StatusOr<Similarities> CompareRanks(const std::filesystem::path& first,
                                          const std::filesystem::path& second, const Limits& limits,
                                          const Listener& listener);

}  // namespace probe::gradients
