// Judges the results of a function that was called outside capture, from the tensors themselves.
// free_benchmark's CPU test uses it, and so holds an API to the same rule as a server would.
#pragma once

#include <span>
#include <string>

#include "comparator/judge/judge.h"

namespace probe::check {

// `reference` gets the operands in float64, in order, and returns a tensor for each of `results`.
// The verdict has an output for each of those, unless it is a skip. Any thread may call this.
v1::Verdict JudgeFunction(const std::string& name, const Kernel& reference,
                          std::span<const at::Tensor> operands,
                          std::span<const at::Tensor> results);

}  // namespace probe::check
