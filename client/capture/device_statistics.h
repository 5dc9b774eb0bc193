// Takes a large tensor's statistics where it lies, so that only a few numbers leave the device.
#pragma once

#include <ATen/core/Tensor.h>

#include "client/transport/probe_transport.h"

namespace probe::capture {

// Queues the reductions on the current stream, and returns their results, still on the device.
// Undefined if copying the tensor is the better way, or the device lacks an operator. The caller
// holds an OwnWork.
at::Tensor ReduceOnDevice(const at::Tensor& tensor);

// `reduced` is such a result, on the host.
probe_statistics StatisticsFrom(const at::Tensor& reduced);

}  // namespace probe::capture
