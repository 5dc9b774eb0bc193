#include "client/capture/module_backward.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/graph_task.h>

#include "client/capture/own_work.h"
#include "client/capture/tensor_kinds.h"
#include "common/torch/torch_releases.h"

namespace probe::capture {
namespace {

// Whether the backward pass of this thread reaches the node.
bool WillRun(const Node* node) {
  auto* key = const_cast<Node*>(node);
  const auto* nodes = torch::autograd::get_current_graph_task_nodes_in_graph();
  const auto* needs = torch::autograd::get_current_graph_task_exec_info();
  if (nodes == nullptr || needs == nullptr) return true;
  if (needs->empty()) return nodes->contains(key) || key == &*torch::autograd::get_current_node();
  const auto found = needs->find(key);
  return found != needs->end() && found->second.needed_;
}

}  // namespace

class ModuleBackward::Entering final : public EntryTap {
 public:
  Entering(std::shared_ptr<ModuleBackward> owner, size_t slot, size_t output, Shape shape,
           std::optional<size_t> input)
      : owner_(std::move(owner)),
        slot_(slot),
        output_(output),
        shape_(std::move(shape)),
        input_(input) {}

 private:
  bool current() const override { return owner_->current(); }
  void See(const variable_list& entering) noexcept override {
    if (slot_ < entering.size()) owner_->Arrive(entering[slot_], output_, shape_, input_);
  }

  const std::shared_ptr<ModuleBackward> owner_;
  const size_t slot_, output_;
  const Shape shape_;
  const std::optional<size_t> input_;
};

class ModuleBackward::Leaving final : public ExitTap {
 public:
  Leaving(std::shared_ptr<ModuleBackward> owner, size_t slot, size_t input)
      : owner_(std::move(owner)), slot_(slot), input_(input) {}

 private:
  bool current() const override { return owner_->current(); }
  void See(const variable_list&, const variable_list& leaving) noexcept override {
    if (slot_ < leaving.size()) owner_->Arrive(leaving[slot_], std::nullopt, std::nullopt, input_);
  }

  const std::shared_ptr<ModuleBackward> owner_;
  const size_t slot_, input_;
};

void ModuleBackward::ExpectEntering(Node& node, size_t slot, size_t output, Shape shape,
                                    std::optional<size_t> input) {
  sources_.push_back({&node, input});
  auto& hooks = node.pre_hooks();
  Hang(hooks,
       std::make_unique<Entering>(shared_from_this(), slot, output, std::move(shape), input));
  // A module is entered before the child that made its output, whose tap is there already.
  const auto first = std::ranges::find_if(
      hooks, [](const auto& hook) { return dynamic_cast<const Entering*>(hook.get()) != nullptr; });
  std::rotate(first, hooks.end() - 1, hooks.end());
}

void ModuleBackward::ExpectLeaving(Node& node, size_t slot, size_t input) {
  sources_.push_back({&node, input});
  Hang(node.post_hooks(), std::make_unique<Leaving>(shared_from_this(), slot, input));
}

at::Tensor ModuleBackward::InShape(const at::Tensor& gradient, const Shape& shape) {
  if (!gradient.defined()) return gradient;
  at::Tensor plain = Unwrapped(gradient);
  if (!shape || plain.layout() != c10::kStrided || plain.sizes() == c10::IntArrayRef(*shape)) {
    return plain;
  }
  const OwnWork own;
  return plain.reshape(*shape);
}

std::optional<at::Tensor> ModuleBackward::AddPart(size_t index, const at::Tensor& gradient) {
  Input& input = inputs_[index];
  const bool last = --input.parts_left <= 0;
  at::Tensor part = InShape(gradient, input.shape);
  // The sum is made apart, since a second reference to a gradient would stop the engine from adding
  // to it in place.
  if (part.defined() && (!last || input.sum.defined()) && UnreadableKind(part) == nullptr) {
    const OwnWork own;
    input.sum = input.sum.defined() ? input.sum.add(part) : part.clone();
  }
  if (!last) return std::nullopt;
  return input.sum.defined() ? std::exchange(input.sum, {}) : part;
}

void ModuleBackward::Arrive(const at::Tensor& gradient, std::optional<size_t> output,
                            const Shape& shape, std::optional<size_t> input) {
  if (!listening()) return;
  const std::lock_guard lock(mutex_);
  if (const int pass = torch::autograd::get_current_graph_task_id(); pass != pass_) {
    FinishLocked();
    pass_ = pass;
    open_ = true;
    arrivals_left_ = 0;
    for (Input& each : inputs_) each.parts_left = 0;
    for (const Source& source : sources_) {
      if (!WillRun(source.node)) continue;
      ++arrivals_left_;
      if (source.input) ++inputs_[*source.input].parts_left;
    }
    BeginPass();
  }
  if (open_ && output) SeeOutput(*output, gradient, shape);
  if (open_ && input) SeePart(*input, gradient);
  if (--arrivals_left_ == 0) FinishLocked();
}

void ModuleBackward::Finish() {
  const std::lock_guard lock(mutex_);
  FinishLocked();
}

void ModuleBackward::FinishLocked() {
  if (!std::exchange(open_, false)) return;
  for (Input& input : inputs_) input.sum.reset();
  EndPass();
}

ModuleEdges::ModuleEdges(const std::vector<at::Tensor>& inputs)
    : thread_(at::RecordFunction::currentThreadId()), first_node_(at::sequence_number::peek()) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const at::Tensor base = ReshapedBase(inputs[i]);
    input_shapes_.push_back(base.defined() ? ModuleBackward::Shape(inputs[i].sizes())
                                           : std::nullopt);
    AddWay(i, inputs[i]);
    AddWay(i, base);
  }
}

bool ModuleEdges::Made(const Node* node) const {
  return node != nullptr && node->thread_id() == thread_ && node->sequence_nr() >= first_node_ &&
         node->sequence_nr() != UINT64_MAX;
}

void ModuleEdges::AddWay(size_t input, const at::Tensor& tensor) {
  if (!tensor.defined()) return;
  if (Node* maker = MakerOf(tensor)) {
    ways_.push_back({input, {}, {ShareNode(maker), static_cast<uint32_t>(tensor.output_nr())}});
  } else if (!tensor.is_view() || !tensor._base().requires_grad()) {
    ways_.push_back({input, tensor, {}});
  }
}

// Follows the graph from the outputs back to where it leaves the module.
void ModuleEdges::FindExits(std::vector<Node*> nodes, ModuleBackward& backward) const {
  ska::flat_hash_set<const Node*> seen(nodes.begin(), nodes.end());
  while (!nodes.empty()) {
    Node* node = nodes.back();
    nodes.pop_back();
    for (size_t i = 0; i < node->num_outputs(); ++i) {
      const Edge& next = node->next_edge(i);
      if (Made(next.function.get())) {
        if (seen.insert(next.function.get()).second) nodes.push_back(next.function.get());
      } else if (next.is_valid()) {
        const auto way = std::ranges::find(ways_, next, &Way::edge);
        if (way != ways_.end()) backward.ExpectLeaving(*node, i, way->input);
      }
    }
  }
}

void ModuleEdges::Watch(const std::vector<at::Tensor>& outputs, ModuleBackward& backward) {
  if (outputs.empty() || !c10::GradMode::is_enabled()) return;
  for (Way& way : ways_) {
    if (way.leaf.defined())
      way.edge = {torch::autograd::impl::try_get_grad_accumulator(way.leaf), 0};
  }
  for (ModuleBackward::Shape& shape : input_shapes_) backward.inputs_.push_back({std::move(shape)});
  std::vector<Node*> roots;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const at::Tensor base = ReshapedBase(outputs[i]);
    const bool at_base = Made(MakerOf(base));
    const at::Tensor& tapped = at_base ? base : outputs[i];
    Node* maker = MakerOf(tapped);
    if (maker == nullptr) continue;
    const auto slot = static_cast<uint32_t>(tapped.output_nr());
    // A module may hand back an input as it is.
    const auto way = std::ranges::find_if(ways_, [&](const Way& w) {
      return w.edge.function.get() == maker && w.edge.input_nr == slot;
    });
    backward.ExpectEntering(*maker, slot, i,
                            at_base ? ModuleBackward::Shape(outputs[i].sizes()) : std::nullopt,
                            way == ways_.end() ? std::nullopt : std::optional(way->input));
    if (Made(maker) && std::ranges::count(roots, maker) == 0) roots.push_back(maker);
  }
  if (!ways_.empty()) FindExits(std::move(roots), backward);
}

}  // namespace probe::capture
