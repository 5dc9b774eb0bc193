// Finds the names of the parameters that an optimizer's state_dict knows only by their numbers.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "comparator/analysis/compare/checkpoints/checkpoint.h"

namespace probe::compare {

// Whether the value is an item of a group's `params` or `param_names`.
bool ListsParameter(const SavedValue& value);

class NumberedParameters {
 public:
  // A parameter of `own` gets the name that its group gives it or, failing that, the name that
  // stands at the same place of the same group in `other`.
  NumberedParameters(const Checkpoint& own, const Checkpoint& other);

  // Turns {"state", "0", "exp_avg"} into {"state", "head.weight", "exp_avg"}, if the name is known.
  std::vector<std::string> Named(std::vector<std::string> path) const;

 private:
  // By the path of the parameter's state.
  std::map<std::vector<std::string>, std::string> names_;
};

}  // namespace probe::compare
