// Tells the tensors whose memory can be read from the many other kinds.
#pragma once

#include <ATen/core/Tensor.h>

namespace probe::capture {

// The plain tensor behind a subclass that only wraps one: a DTensor's local shard, or a finished
// collective's result. Any other tensor is returned as it is. Takes the GIL for a subclass.
at::Tensor Unwrapped(const at::Tensor& tensor);

// Why the tensor's memory cannot be read as a strided array, or null.
const char* UnreadableKind(const at::Tensor& tensor);

// Whether its sizes are numbers.
bool HasPlainShape(const at::Tensor& tensor);

// Elements from its first to its last in memory, gaps included.
int64_t Extent(const at::Tensor& tensor);

// Whether two tensors share any of those. False if either cannot be read.
bool Overlap(const at::Tensor& a, const at::Tensor& b);

}  // namespace probe::capture
