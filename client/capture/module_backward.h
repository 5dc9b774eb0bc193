// Gathers the gradients of one module call, as they pass the edges of its part of the graph.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/capture/gradient_taps.h"

namespace probe::capture {

// A subclass says what becomes of them. The hooks that it hangs own it. They may run on any thread,
// once for each backward pass.
class ModuleBackward : public std::enable_shared_from_this<ModuleBackward> {
 public:
  // Set where a gradient may come in another shape than its tensor's.
  using Shape = std::optional<c10::DimVector>;

  virtual ~ModuleBackward() = default;

  // Ends the pass that has begun, if one has.
  void Finish();

 protected:
  // Once this is false, its hooks do nothing.
  virtual bool current() const = 0;
  virtual bool listening() const { return true; }

  // The rest is called under one lock, and must not throw.
  virtual void BeginPass() {}
  virtual void EndPass() {}
  // `gradient` may be undefined, and is to be put through InShape.
  virtual void SeeOutput(size_t output, const at::Tensor& gradient, const Shape& shape) = 0;
  // `part` is to be given to AddPart, unless no part of that input is.
  virtual void SeePart(size_t input, const at::Tensor& part) = 0;

  // These two may throw. AddPart returns the input's whole gradient with its last part.
  static at::Tensor InShape(const at::Tensor& gradient, const Shape& shape);
  std::optional<at::Tensor> AddPart(size_t input, const at::Tensor& part);

 private:
  friend class ModuleEdges;
  class Entering;
  class Leaving;
  struct Source {
    const Node* node;  // Only compared, since it may be gone.
    std::optional<size_t> input;
  };
  struct Input {
    Shape shape;
    int parts_left = 0;
    at::Tensor sum;
  };

  // The gradient of an output enters `node` at `slot`. If the output is an input, it is that one's.
  void ExpectEntering(Node& node, size_t slot, size_t output, Shape shape,
                      std::optional<size_t> input);
  // A part of an input's gradient leaves `node` at `slot`.
  void ExpectLeaving(Node& node, size_t slot, size_t input);
  void Arrive(const at::Tensor& gradient, std::optional<size_t> output, const Shape& shape,
              std::optional<size_t> input);
  void FinishLocked();

  std::vector<Source> sources_;

  std::mutex mutex_;
  int pass_ = -1;
  bool open_ = false;
  int arrivals_left_ = 0;
  std::vector<Input> inputs_;
};

// Finds those edges. It lives as long as one call of a module.
class ModuleEdges {
 public:
  // Before the call. Both lists hold only tensors that require a gradient.
  explicit ModuleEdges(const std::vector<at::Tensor>& inputs);
  // After it, at most once.
  void Watch(const std::vector<at::Tensor>& outputs, ModuleBackward& backward);

 private:
  // One way by which a gradient reaches an input.
  struct Way {
    size_t input = 0;
    at::Tensor leaf;  // Its node is made only when it is first used.
    Edge edge;
  };

  bool Made(const Node* node) const;
  void AddWay(size_t input, const at::Tensor& tensor);
  void FindExits(std::vector<Node*> nodes, ModuleBackward& backward) const;

  const uint64_t thread_;
  const uint64_t first_node_;
  std::vector<ModuleBackward::Shape> input_shapes_;
  std::vector<Way> ways_;
};

}  // namespace probe::capture
