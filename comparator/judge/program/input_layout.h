// Lays a program's inputs out in memory as the job had them. A program may view them by their
// strides, and a write to one may show in another.
#pragma once

#include <vector>

#include "comparator/judge/recording.h"

namespace probe {

// The values of `inputs`, laid out as the records say: with their strides, and in one piece of
// memory where a written one overlaps another. A written input is always a copy, and with `wide` in
// float64. A record is null for an input that is no tensor.
void ArrangeInputs(const std::vector<const v1::Tensor*>& records, const std::vector<bool>& written,
                   bool wide, std::vector<c10::IValue>& inputs);

// The groups of inputs that ArrangeInputs puts in one piece of memory.
std::vector<std::vector<size_t>> OverlappingInputs(const std::vector<const v1::Tensor*>& records,
                                                   const std::vector<bool>& written);

}  // namespace probe
