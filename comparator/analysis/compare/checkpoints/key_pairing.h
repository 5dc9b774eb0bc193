// Pairs the values of two checkpoints by their names. docs/checkpoints.md states the rules.
#pragma once

#include <string>
#include <vector>

#include "comparator/analysis/compare/checkpoints/checkpoint.h"

namespace probe::compare {

struct SavedPair {
  // With no wrappers, and with an optimizer's numbers replaced by its parameters' names.
  std::string name;
  // One is null if that checkpoint lacks the value.
  const SavedValue* tested = nullptr;
  const SavedValue* reference = nullptr;
};

struct KeyPairing {
  // In the tested checkpoint's order, and then in the reference's.
  std::vector<SavedPair> pairs;
  // A sentence for each assumption that was made, and for what was left out.
  std::vector<std::string> notes;
};

// The result points into the checkpoints.
KeyPairing PairKeys(const Checkpoint& tested, const Checkpoint& reference);

// The value's keys as they were saved, joined by dots.
std::string SavedName(const SavedValue& value);

// Whether the value is a hyperparameter of an optimizer, or a part of its state.
bool BelongsToOptimizer(const SavedValue& value);

}  // namespace probe::compare
