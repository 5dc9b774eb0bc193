// Gathers one module call's backward record, as the gradients pass the edges of its part of the
// graph.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/capture/gradient_taps.h"
#include "client/capture/record.h"

namespace probe::capture {

// The hooks that it hangs own it. They may run on any thread, once for each backward pass.
class ModuleBackward : public std::enable_shared_from_this<ModuleBackward> {
 public:
  // Set where a gradient may come in another shape than its tensor's.
  using Shape = std::optional<c10::DimVector>;

  ModuleBackward(probe_label module, const Site& site, size_t outputs, std::vector<Shape> inputs);

  // The gradient of an output enters `node` at `slot`. If the output is an input, it is that one's.
  void ExpectEntering(Node& node, size_t slot, size_t output, Shape shape,
                      std::optional<size_t> input);
  // A part of an input's gradient leaves `node` at `slot`.
  void ExpectLeaving(Node& node, size_t slot, size_t input);

  // Submits the record, if a pass has begun one.
  void Finish();

 private:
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
    probe_value value{};
  };

  void Arrive(const at::Tensor& gradient, std::optional<size_t> output, const Shape& shape,
              std::optional<size_t> input);
  // These need mutex_.
  void BeginPass();
  void AddPart(Input& input, const at::Tensor& gradient);
  void FinishLocked();

  const probe_label module_;
  const Site site_;
  std::vector<Source> sources_;

  std::mutex mutex_;
  int pass_ = -1;
  int arrivals_left_ = 0;
  Record::Pointer record_;
  std::vector<probe_value> outputs_;
  std::vector<Input> inputs_;
};

// Whether a call of this module has had a backward record with values in this step.
bool HasBackwardRecord(uint32_t module);

}  // namespace probe::capture
