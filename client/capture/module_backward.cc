#include "client/capture/module_backward.h"

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/graph_task.h>

#include "client/capture/gradients.h"
#include "client/capture/own_work.h"
#include "client/capture/tensor_kinds.h"

namespace probe::capture {
namespace {

struct Passes {
  std::mutex mutex;
  // Records that still wait for a gradient, which will not come if their pass has raised.
  ska::flat_hash_set<std::shared_ptr<ModuleBackward>> open;
  ska::flat_hash_map<uint32_t, uint64_t> turn_of_record;  // By module.
};

Passes& ThePasses() {
  static auto* const passes = new Passes;
  return *passes;
}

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

at::Tensor InShape(const at::Tensor& gradient, const ModuleBackward::Shape& shape) {
  if (!shape || !gradient.defined() || gradient.layout() != c10::kStrided ||
      gradient.sizes() == c10::IntArrayRef(*shape)) {
    return gradient;
  }
  const OwnWork own;
  return gradient.reshape(*shape);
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
  void See(const variable_list&, const variable_list& leaving) noexcept override {
    if (slot_ < leaving.size()) owner_->Arrive(leaving[slot_], std::nullopt, std::nullopt, input_);
  }

  const std::shared_ptr<ModuleBackward> owner_;
  const size_t slot_, input_;
};

ModuleBackward::ModuleBackward(probe_label module, const Site& site, size_t outputs,
                               std::vector<Shape> inputs)
    : module_(module), site_(site), outputs_(outputs) {
  for (Shape& shape : inputs) inputs_.push_back({std::move(shape)});
}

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

void ModuleBackward::BeginPass() {
  arrivals_left_ = 0;
  std::ranges::fill(outputs_, probe_value{});
  for (Input& input : inputs_) input = {std::move(input.shape)};
  for (const Source& source : sources_) {
    if (!WillRun(source.node)) continue;
    ++arrivals_left_;
    if (source.input) ++inputs_[*source.input].parts_left;
  }
  EnterStretch(Unit::kModule, module_, Direction::kBackward);
  const std::optional<Depth> depth = DepthOf(site_.marks, Direction::kBackward);
  record_ = Record::Begin(
      {.kind = Record::Kind::kModule, .op = module_, .depth = depth, .gradient = true},
      {.site = site_});
  Passes& passes = ThePasses();
  const std::lock_guard lock(passes.mutex);
  passes.open.insert(shared_from_this());
  if (depth) passes.turn_of_record[module_.name] = Session::Get().turn();
}

void ModuleBackward::AddPart(Input& input, const at::Tensor& gradient) {
  const bool last = --input.parts_left <= 0;
  at::Tensor part = InShape(gradient, input.shape);
  // The sum is made apart, since a second reference to a gradient would stop the engine from adding
  // to it in place.
  if (part.defined() && (!last || input.sum.defined()) && UnreadableKind(part) == nullptr) {
    const OwnWork own;
    input.sum = input.sum.defined() ? input.sum.add(part) : part.clone();
  }
  if (!last) return;
  input.value = record_->ValueOf(input.sum.defined() ? input.sum : part, {});
  input.sum.reset();
}

void ModuleBackward::Arrive(const at::Tensor& gradient, std::optional<size_t> output,
                            const Shape& shape, std::optional<size_t> input) {
  if (!Session::Capturing()) return;
  const std::lock_guard lock(mutex_);
  if (const int pass = torch::autograd::get_current_graph_task_id(); pass != pass_) {
    FinishLocked();
    pass_ = pass;
    BeginPass();
  }
  if (record_ != nullptr) {
    const auto plain = [&] { return gradient.defined() ? Unwrapped(gradient) : gradient; };
    if (output) {
      record_->Early(false,
                     [&] { outputs_[*output] = record_->ValueOf(InShape(plain(), shape), {}); });
    }
    if (input) record_->Early(true, [&] { AddPart(inputs_[*input], plain()); });
  }
  if (--arrivals_left_ == 0) FinishLocked();
}

void ModuleBackward::Finish() {
  const std::lock_guard lock(mutex_);
  FinishLocked();
}

void ModuleBackward::FinishLocked() {
  {
    Passes& passes = ThePasses();
    const std::lock_guard lock(passes.mutex);
    if (passes.open.erase(shared_from_this()) == 0) return;
  }
  if (record_ != nullptr) {
    record_->Arguments([&] {
      for (const probe_value& value : outputs_) record_->Add(value);
    });
    record_->Results([&] {
      for (const Input& input : inputs_) record_->Add(input.value);
    });
    Record::Finish(std::move(record_));
  }
  for (Input& input : inputs_) input.sum.reset();
  LeaveStretch(Unit::kModule, module_, Direction::kBackward);
}

bool HasBackwardRecord(uint32_t module) {
  Passes& passes = ThePasses();
  const std::lock_guard lock(passes.mutex);
  const auto found = passes.turn_of_record.find(module);
  return found != passes.turn_of_record.end() && found->second == Session::Get().turn();
}

void FinishModuleGradients() {
  Passes& passes = ThePasses();
  std::unique_lock lock(passes.mutex);
  const std::vector<std::shared_ptr<ModuleBackward>> open(passes.open.begin(), passes.open.end());
  lock.unlock();
  for (const auto& backward : open) backward->Finish();
}

}  // namespace probe::capture
