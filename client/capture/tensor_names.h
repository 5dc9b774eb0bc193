// Remembers what the user calls a tensor: a parameter, a buffer, a gradient, or a part of an
// optimizer's state. A tensor is known by its memory, so `weight.t()` has the name of `weight`, and
// a slice of it has none. No tensor is kept alive. Thread-safe.
#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

namespace probe::capture {

// As in v1::Tensor. 0: none.
struct TensorName {
  uint32_t name = 0;
  uint32_t part = 0;
  uint32_t sharding = 0;
  bool rearranged = false;
};

// A tensor that has a name keeps it, as a weight that two modules share keeps the first. `sharding`
// is for a parameter that is no DTensor, since a DTensor knows its own.
void NameParameter(const at::Tensor& parameter, uint32_t name, uint32_t sharding);
void NameBuffer(const at::Tensor& buffer, uint32_t name);

// As NameParameter, but `sharding` takes the place of any that the parameter has.
void DeclareSharding(const at::Tensor& parameter, uint32_t name, uint32_t sharding);

// Names `tensor` as that part of the parameter, if the parameter has a name.
void NamePart(const at::Tensor& parameter, uint32_t part, const at::Tensor& tensor);

// Names the gradients that the parameters have now. Only the first few calls in a step do so.
void NameGradients();

// `tensor` has a storage, and is of no subclass.
TensorName FindTensorName(const at::Tensor& tensor);

// The buffers that FindTensorName has not been shown in this step, or only rearranged.
std::vector<at::Tensor> UnseenBuffers();

// The gradients that the named parameters have now.
std::vector<at::Tensor> PresentGradients();

void ForgetTensorNames();

}  // namespace probe::capture
