// Makes the backward records of APIs and modules, and those of parameters' gradients.
//
// It only hangs hooks on the autograd nodes that the job has made. It adds no node, keeps no
// reference to a gradient, and changes none, so the engine computes just what it would have.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <ATen/core/Tensor.h>

#include "client/capture/scope.h"

namespace probe::capture {

// The API of `site` gets a backward record from the node that made `output`, if there is one.
void WatchApiGradient(const at::Tensor& output, const Site& site);

struct NamedParameter {
  uint32_t name = 0;
  at::Tensor tensor;
};

// Lives as long as one call of a module.
class ModuleGradients {
 public:
  // Before the call. `site` is its caller's, but with the module's own marks.
  ModuleGradients(probe_label module, const Site& site, const std::vector<at::Tensor>& inputs);
  ~ModuleGradients();

  // After it. Both lists, like `inputs`, hold only tensors that require a gradient.
  void Watch(const std::vector<at::Tensor>& outputs, const std::vector<NamedParameter>& parameters);

 private:
  struct Call;
  const std::unique_ptr<Call> call_;
};

// Finishes the modules' backward records that a pass has left open. Must not hold the GIL.
void FinishModuleGradients();

}  // namespace probe::capture
