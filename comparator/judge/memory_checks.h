// Checks what a call did to memory, apart from the values of its outputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comparator/judge/invocation.h"

namespace probe {

struct Trespass {
  v1::Cause cause;
  uint32_t operand;     // The position of the argument concerned.
  std::string problem;  // In words that follow its name.
};

// Finds writes in the margins and gaps of written arguments, and changes to arguments that are
// neither among `slots` nor share memory with one that is.
std::vector<Trespass> FindTrespasses(const Recording& recording, const std::vector<Slot>& slots);

// Replays a view on tensors with no memory, and compares shapes, strides and offsets.
v1::Verdict JudgeView(const v1::Call& call);

}  // namespace probe
