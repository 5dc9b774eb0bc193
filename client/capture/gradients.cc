#include "client/capture/gradients.h"

#include <c10/util/flat_hash_map.h>

#include "client/capture/gradient_taps.h"
#include "client/capture/module_backward.h"
#include "client/capture/record.h"
#include "client/capture/session.h"

namespace probe::capture {
namespace {

// Makes a hook belong to the step that made it, and do nothing afterwards.
template <typename Base>
class OfThisStep : public Base {
 public:
  bool current() const final { return turn_ == Session::Get().turn(); }

 private:
  const uint64_t turn_ = Session::Get().turn();
};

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

// Whether a call of this module has had a backward record with values in this step.
bool HasBackwardRecord(uint32_t module) {
  Passes& passes = ThePasses();
  const std::lock_guard lock(passes.mutex);
  const auto found = passes.turn_of_record.find(module);
  return found != passes.turn_of_record.end() && found->second == Session::Get().turn();
}

// One module call's backward record.
class ModuleRecord final : public OfThisStep<ModuleBackward> {
 public:
  ModuleRecord(probe_label module, const Site& site, size_t outputs, size_t inputs)
      : module_(module), site_(site), entering_(outputs), leaving_(inputs) {}

 private:
  bool listening() const override { return Session::Capturing(); }

  void BeginPass() override {
    std::ranges::fill(entering_, probe_value{});
    std::ranges::fill(leaving_, probe_value{});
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

  void SeeOutput(size_t output, const at::Tensor& gradient, const Shape& shape) override {
    if (record_ == nullptr) return;
    record_->Early(false,
                   [&] { entering_[output] = record_->ValueOf(InShape(gradient, shape), {}); });
  }

  void SeePart(size_t input, const at::Tensor& part) override {
    if (record_ == nullptr) return;
    record_->Early(true, [&] {
      if (const auto whole = AddPart(input, part)) leaving_[input] = record_->ValueOf(*whole, {});
    });
  }

  void EndPass() override {
    {
      Passes& passes = ThePasses();
      const std::lock_guard lock(passes.mutex);
      passes.open.erase(shared_from_this());
    }
    if (record_ != nullptr) {
      record_->Arguments([&] {
        for (const probe_value& value : entering_) record_->Add(value);
      });
      record_->Results([&] {
        for (const probe_value& value : leaving_) record_->Add(value);
      });
      Record::Finish(std::move(record_));
    }
    LeaveStretch(Unit::kModule, module_, Direction::kBackward);
  }

  const probe_label module_;
  const Site site_;
  Record::Pointer record_;
  std::vector<probe_value> entering_;
  std::vector<probe_value> leaving_;
};

class ApiTap final : public OfThisStep<ExitTap> {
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
class ParameterTap final : public OfThisStep<EntryTap> {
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
  probe_label module;
  Site site;
  size_t inputs;
  ModuleEdges edges;
};

ModuleGradients::ModuleGradients(probe_label module, const Site& site,
                                 const std::vector<at::Tensor>& inputs)
    : call_(new Call{module, site, inputs.size(), ModuleEdges(inputs)}) {}

ModuleGradients::~ModuleGradients() = default;

void ModuleGradients::Watch(const std::vector<at::Tensor>& outputs,
                            const std::vector<NamedParameter>& parameters) {
  Call& call = *call_;
  WatchParameters(call.module.name, call.module.index == 0, call.site.marks, parameters);
  call.edges.Watch(outputs, *std::make_shared<ModuleRecord>(call.module, call.site, outputs.size(),
                                                            call.inputs));
}

void FinishModuleGradients() {
  Passes& passes = ThePasses();
  std::unique_lock lock(passes.mutex);
  const std::vector<std::shared_ptr<ModuleBackward>> open(passes.open.begin(), passes.open.end());
  lock.unlock();
  for (const auto& backward : open) backward->Finish();
}

}  // namespace probe::capture
