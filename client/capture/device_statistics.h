// Takes a large tensor's statistics where it lies, so that only a few numbers leave the device.
#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

#include "client/transport/probe_transport.h"

namespace probe::capture {

// Queues the reductions on the current stream, and returns their results, still on the device.
// Undefined if copying the tensor is the better way, or the device lacks an operator. The caller
// holds an OwnWork.
at::Tensor ReduceOnDevice(const at::Tensor& tensor);

// `reduced` is such a result, on the host.
probe_statistics StatisticsFrom(const at::Tensor& reduced);

// The same reductions for a dense, real tensor of any size but 0, in a form that adds up across
// ranks: the fields of probe_statistics, with the minimum negated. It throws what the device does.
at::Tensor SumsOnDevice(const at::Tensor& dense);

// The type in which a device's sums are kept.
c10::ScalarType WidestFloat(c10::DeviceType device);

// Views of a dense tensor's elements, in memory's order, that are short enough to make copies of.
std::vector<at::Tensor> Pieces(const at::Tensor& dense);

}  // namespace probe::capture
