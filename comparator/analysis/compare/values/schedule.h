// Puts the reference's calls and the compared values in an order in which each comes after all that
// it was computed from.
#pragma once

#include <vector>

#include "comparator/analysis/compare/values/value_pairs.h"

namespace probe::compare {

struct ScheduledEvent {
  enum class Kind : char {
    kEnter,  // A module begins, and `pairs` are its inputs.
    kCall,
    kLeave,  // A module ends, and `pairs` are its outputs.
    kValues,
  };

  Kind kind = Kind::kValues;
  const RankValues* rank = nullptr;
  const ModuleSpan* span = nullptr;
  const FlowNode* node = nullptr;
  std::vector<const ValuePair*> pairs;
};

// First the weights, then every forward pass, every backward pass, the gradients from the last
// layer to the first, and the optimizer's work. The stages of a pipeline come in turn.
std::vector<ScheduledEvent> Schedule(const RunValues& reference,
                                     const std::vector<ValuePair>& pairs);

}  // namespace probe::compare
