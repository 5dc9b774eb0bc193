#include "client/capture/gradients.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/util/flat_hash_map.h>

#include "client/capture/gradient_taps.h"
#include "client/capture/module_backward.h"
#include "client/capture/record.h"

namespace probe::capture {
namespace {

class ApiTap final : public ExitTap {
 public:
  explicit ApiTap(const Site& site) : site_(site) {}

 private:
  void See(const variable_list& entering, const variable_list& leaving) noexcept override {
    EnterStretch(Unit::kApi, site_.api, Direction::kBackward);
    if (auto record = Record::Begin({.kind = Record::Kind::kFunction,
                                     .op = site_.api,
                                     .depth = DepthOf(site_.marks, Direction::kBackward),
                                     .gradient = true},
                                    {.site = site_})) {
      const auto add = [&](const variable_list& gradients) {
        for (const at::Tensor& gradient : gradients) record->Add(record->ValueOf(gradient, {}));
      };
      record->Arguments([&] { add(entering); });
      record->Results([&] { add(leaving); });
      Record::Finish(std::move(record));
    }
    LeaveStretch(Unit::kApi, site_.api, Direction::kBackward);
  }

  const Site site_;
};

// Without a gradient, a parameter only has its place noted.
void RecordParameterGradients(uint32_t module, Depth depth, c10::ArrayRef<NamedParameter> gradients,
                              bool arrived) {
  auto record = Record::Begin({.kind = Record::Kind::kParameterGradients,
                               .op = {module, 0},
                               .depth = depth,
                               .gradient = true},
                              {});
  if (record == nullptr) return;
  record->Parameters([&] {
    for (const auto& [name, tensor] : gradients) {
      record->Add(record->ValueOf(arrived ? tensor : at::Tensor(), {name}));
    }
  });
  Record::Finish(std::move(record));
}

// On the node that adds to a parameter's .grad. A tied parameter has one for each of its modules.
class ParameterTap final : public EntryTap {
 public:
  ParameterTap(uint32_t module, uint32_t name, Marks marks)
      : module(module), name(name), marks(marks) {}

  const uint32_t module;
  const uint32_t name;
  Marks marks;

 private:
  void See(const variable_list& entering) noexcept override {
    if (!Session::Capturing() || entering.empty()) return;
    // The gradient comes just after its module's backward, which may have closed the stretch.
    const auto depth = HasBackwardRecord(module) ? DepthAnywhere(marks, Direction::kBackward)
                                                 : DepthOf(marks, Direction::kBackward);
    if (depth) RecordParameterGradients(module, *depth, {{name, entering[0]}}, true);
  }
};

void WatchParameters(uint32_t module, bool first_call, Marks of_module,
                     const std::vector<NamedParameter>& parameters) {
  const Marks marks = MarksOfParameterGradients(module, of_module);
  const probe_settings& settings = Session::Get().settings();
  if (parameters.empty() || !DepthAnywhere(marks, Direction::kBackward) ||
      settings.task == PROBE_STRUCTURE) {
    return;
  }
  if (first_call && settings.scope[0].label.name == 0) {
    RecordParameterGradients(module, Depth::kGeometry, parameters, false);
  }
  for (const auto& [name, tensor] : parameters) {
    const auto accumulator = torch::autograd::impl::try_get_grad_accumulator(tensor);
    if (!accumulator || IsRunning(accumulator.get())) continue;
    const bool watched = std::ranges::any_of(accumulator->pre_hooks(), [&](const auto& hook) {
      const auto* tap = dynamic_cast<const ParameterTap*>(hook.get());
      return tap != nullptr && tap->current() && tap->module == module && tap->name == name;
    });
    if (!watched)
      Hang(accumulator->pre_hooks(), std::make_unique<ParameterTap>(module, name, marks));
  }
}

}  // namespace

void WatchApiGradient(const at::Tensor& output, const Site& site) {
  if (Node* node = MakerOf(output)) Hang(node->post_hooks(), std::make_unique<ApiTap>(site));
}

struct ModuleGradients::Call {
  // One way by which a gradient reaches an input.
  struct Way {
    size_t input = 0;
    at::Tensor leaf;  // Its node is made only when it is first used.
    Edge edge;
  };

  bool Made(const Node* node) const {
    return node != nullptr && node->thread_id() == thread && node->sequence_nr() >= first_node &&
           node->sequence_nr() != UINT64_MAX;
  }

  void AddWay(size_t input, const at::Tensor& tensor) {
    if (!tensor.defined()) return;
    if (Node* maker = MakerOf(tensor)) {
      ways.push_back({input,
                      {},
                      {c10::intrusive_ptr<Node>::reclaim_copy(maker),
                       static_cast<uint32_t>(tensor.output_nr())}});
    } else if (!tensor.is_view() || !tensor._base().requires_grad()) {
      ways.push_back({input, tensor, {}});
    }
  }

  // Follows the graph from the outputs back to where it leaves the module.
  void FindExits(std::vector<Node*> nodes, ModuleBackward& backward) const {
    ska::flat_hash_set<const Node*> seen(nodes.begin(), nodes.end());
    while (!nodes.empty()) {
      Node* node = nodes.back();
      nodes.pop_back();
      for (size_t i = 0; i < node->num_outputs(); ++i) {
        const Edge& next = node->next_edge(i);
        if (Made(next.function.get())) {
          if (seen.insert(next.function.get()).second) nodes.push_back(next.function.get());
        } else if (next.is_valid()) {
          const auto way = std::ranges::find(ways, next, &Way::edge);
          if (way != ways.end()) backward.ExpectLeaving(*node, i, way->input);
        }
      }
    }
  }

  probe_label module;
  Site site;
  uint64_t thread = at::RecordFunction::currentThreadId();
  uint64_t first_node = at::sequence_number::peek();
  std::vector<ModuleBackward::Shape> input_shapes;
  std::vector<Way> ways;
};

ModuleGradients::ModuleGradients(probe_label module, const Site& site,
                                 const std::vector<at::Tensor>& inputs)
    : call_(new Call{module, site}) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const at::Tensor base = ReshapedBase(inputs[i]);
    call_->input_shapes.push_back(base.defined() ? ModuleBackward::Shape(inputs[i].sizes())
                                                 : std::nullopt);
    call_->AddWay(i, inputs[i]);
    call_->AddWay(i, base);
  }
}

ModuleGradients::~ModuleGradients() = default;

void ModuleGradients::Watch(const std::vector<at::Tensor>& outputs,
                            const std::vector<NamedParameter>& parameters) {
  Call& call = *call_;
  WatchParameters(call.module.name, call.module.index == 0, call.site.marks, parameters);
  if (outputs.empty() || !c10::GradMode::is_enabled()) return;
  for (Call::Way& way : call.ways) {
    if (way.leaf.defined())
      way.edge = {torch::autograd::impl::try_get_grad_accumulator(way.leaf), 0};
  }
  const auto backward = std::make_shared<ModuleBackward>(call.module, call.site, outputs.size(),
                                                         std::move(call.input_shapes));
  std::vector<Node*> roots;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const at::Tensor base = ReshapedBase(outputs[i]);
    const bool at_base = call.Made(MakerOf(base));
    const at::Tensor& tapped = at_base ? base : outputs[i];
    Node* maker = MakerOf(tapped);
    if (maker == nullptr) continue;
    const auto slot = static_cast<uint32_t>(tapped.output_nr());
    // A module may hand back an input as it is.
    const auto way = std::ranges::find_if(call.ways, [&](const Call::Way& w) {
      return w.edge.function.get() == maker && w.edge.input_nr == slot;
    });
    backward->ExpectEntering(*maker, slot, i,
                             at_base ? ModuleBackward::Shape(outputs[i].sizes()) : std::nullopt,
                             way == call.ways.end() ? std::nullopt : std::optional(way->input));
    if (call.Made(maker) && std::ranges::count(roots, maker) == 0) roots.push_back(maker);
  }
  if (!call.ways.empty()) call.FindExits(std::move(roots), *backward);
}

}  // namespace probe::capture
