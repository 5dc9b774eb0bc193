// Lists the values within the nested dicts, lists and objects of a pickle.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "comparator/analysis/compare/checkpoints/checkpoint.h"
#include "msprobe/dump/torch_archive.h"

namespace probe {

// Gives a value, which has its path, dtype and shape, the way to that tensor's elements.
using TensorBinder = absl::FunctionRef<absl::Status(const PickledTensor&, SavedValue&)>;

// Adds the values under `root`, whose own path is `path`. A whole module gives the names of its
// state_dict, and a NumPy array is a tensor. InvalidArgument for a malformed tensor, or for too
// many values.
absl::Status AddPickledValues(const PickleObject& root, std::vector<std::string> path,
                              TensorBinder bind, Checkpoint& checkpoint);

// A key of a dict, or a plain value, as one line of limited length.
std::string PickledText(const PickleObject& object);

}  // namespace probe
