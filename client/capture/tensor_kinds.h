// Tells the tensors whose memory can be read from the many other kinds.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>

namespace probe::capture {

// The plain tensor behind a subclass that only wraps one: a DTensor's local shard, or a finished
// collective's result. Any other tensor is returned as it is. Takes the GIL for a subclass.
at::Tensor Unwrapped(const at::Tensor& tensor);

// Why the tensor's memory cannot be read as a strided array, or null.
const char* UnreadableKind(const at::Tensor& tensor);

// A device has yet to write this host tensor, which is therefore unreadable on the calling thread
// until ForgetArrivals.
void NoteArriving(const at::Tensor& tensor);
void ForgetArrivals();

// Whether the device's current stream is recording a graph, which even asking after an event
// spoils.
bool IsRecordingGraph(c10::Device device);

// Whether its sizes are numbers.
bool HasPlainShape(const at::Tensor& tensor);

// Visits those in lists too.
void ForEachTensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit);

// Elements from its first to its last in memory, gaps included.
int64_t Extent(const at::Tensor& tensor);

// Whether two tensors share any of those. False if either cannot be read.
bool Overlap(const at::Tensor& a, const at::Tensor& b);

}  // namespace probe::capture
