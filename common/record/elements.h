// A tensor's elements as torch would show them, whatever their place in memory.
#pragma once

#include <cstdint>
#include <vector>

#include "common/record/layout.h"
#include "probe/v1/record.pb.h"

namespace probe {

// The strides of a contiguous tensor. They wrap for a shape that Layout::Validate would refuse.
std::vector<int64_t> RowMajorStrides(std::span<const int64_t> shape);

// As Gather, from the `memory` that a valid tensor's content describes, and with its conjugate and
// negative bits applied.
void CopyElements(const v1::Tensor& tensor, const char* memory, int64_t first, int64_t count,
                  char* out);

}  // namespace probe
