// Remembers what the user calls a tensor: a parameter, a buffer, a gradient, or a part of an
// optimizer's state. A tensor is known by its memory, so `weight.t()` has the name of `weight`, and
// a slice of it has none. No tensor is kept alive. Thread-safe.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

namespace probe::capture {

// As in v1::Tensor. 0: none.
struct TensorName {
  uint32_t name = 0;
  uint32_t part = 0;
};

// A tensor that has a name keeps it, as a weight that two modules share keeps the first.
void NameTensor(const at::Tensor& tensor, TensorName name);
// Also remembers the parameter itself, for the two functions that follow.
void NameParameter(const at::Tensor& parameter, uint32_t name);
uint32_t NameOfParameter(const at::Tensor& parameter);
// Names the gradients that the parameters have now. Only the first few calls in a step do so.
void NameGradients();

// `tensor` has a storage, and is of no subclass.
TensorName FindTensorName(const at::Tensor& tensor);

void ForgetTensorNames();

}  // namespace probe::capture
