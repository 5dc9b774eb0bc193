// Where in an autograd graph a tensor's gradient can be seen, and hooks that only look.
#pragma once

#include <optional>

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include "client/capture/scope.h"

namespace probe::capture {

using torch::autograd::Edge;
using torch::autograd::Node;
using torch::autograd::variable_list;

// The engine is walking this node's hooks, as when one of the job's calls a no-op API on the node's
// own result, so they must be left alone.
inline bool IsRunning(const Node* node) {
  return node == torch::autograd::get_current_node().get();
}

// The node that made the tensor. Null for a leaf, for a running node, and for a view whose base has
// been written since: asking for that one's node would make it early, and so change the order of
// the backward pass.
inline Node* MakerOf(const at::Tensor& tensor) {
  namespace impl = torch::autograd::impl;
  if (!tensor.defined() || !tensor.requires_grad()) return nullptr;
  const auto* view = impl::get_view_autograd_meta(tensor);
  if (view != nullptr && view->has_bw_view() && view->get_attr_version() != tensor._version()) {
    return nullptr;
  }
  Node* node = impl::grad_fn_unsafe(tensor);
  return node == nullptr || IsRunning(node) ? nullptr : node;
}

// The base of a view that only gives all of it another shape, as linear's result does. Writing to
// such a view takes its own node out of the graph, and its gradient is then seen at its base.
inline at::Tensor ReshapedBase(const at::Tensor& tensor) {
  if (!tensor.is_view() || tensor.key_set().has(c10::DispatchKey::Python) || tensor.is_nested() ||
      tensor.layout() != c10::kStrided) {
    return {};
  }
  const at::Tensor base(tensor._base());
  const bool same = !base.is_nested() && base.layout() == c10::kStrided &&
                    base.numel() == tensor.numel() && base.dtype() == tensor.dtype() &&
                    base.is_contiguous() && tensor.is_contiguous() && !tensor.is_conj();
  return same ? base : at::Tensor();
}

class Tap {
 public:
  virtual ~Tap() = default;
  // Once this is false it stays so, and the hook does nothing.
  virtual bool current() const = 0;
};

// Sees the gradients that enter a node.
class EntryTap : public torch::autograd::FunctionPreHook, public Tap {
 public:
  variable_list operator()(const variable_list& gradients) final {
    if (current() && !InsideKernel()) See(gradients);
    return gradients;
  }
  // Compiled autograd runs no hook of this kind, and would otherwise refuse the graph.
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs&) const final {}

 private:
  virtual void See(const variable_list& entering) noexcept = 0;
};

// Sees those that leave it too.
class ExitTap : public torch::autograd::FunctionPostHook, public Tap {
 public:
  variable_list operator()(const variable_list& leaving, const variable_list& entering) final {
    if (current() && !InsideKernel()) See(entering, leaving);
    return leaving;
  }
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs&) const final {}

 private:
  virtual void See(const variable_list& entering, const variable_list& leaving) noexcept = 0;
};

// Also removes the taps of earlier steps, since a node may live as long as the job.
template <typename Hook, typename Made>
void Hang(std::vector<std::unique_ptr<Hook>>& hooks, std::unique_ptr<Made> tap) {
  std::erase_if(hooks, [](const std::unique_ptr<Hook>& hook) {
    const auto* earlier = dynamic_cast<const Tap*>(hook.get());
    return earlier != nullptr && !earlier->current();
  });
  hooks.push_back(std::move(tap));
}

}  // namespace probe::capture
