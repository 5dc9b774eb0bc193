#include "client/capture/python_calls.h"

#include <string>

#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/python_variable.h>

#include "client/capture/api_handler.h"
#include "client/capture/collectives.h"
#include "client/capture/controller.h"
#include "client/capture/gradients.h"
#include "client/capture/judged_call.h"
#include "client/capture/module_names.h"
#include "client/capture/observer.h"
#include "client/capture/optimizer_names.h"
#include "client/capture/precision.h"
#include "client/capture/provenance.h"
#include "client/capture/python_attribute.h"
#include "client/capture/python_replicas.h"
#include "client/capture/python_stack.h"
#include "client/capture/readings.h"
#include "client/capture/session.h"
#include "client/capture/substitution.h"
#include "client/capture/tensor_kinds.h"
#include "client/capture/tensor_names.h"
#include "client/capture/watchers.h"
#include "common/torch/python_values.h"

namespace probe::capture {
namespace {

// For work whose failure may cost a record, and must not reach the job.
template <typename Body>
void Quietly(Record::Kind kind, Body body) noexcept try {
  const Unobserved unobserved;
  body();
} catch (const std::exception& error) {
  Session& session = Session::Get();
  probe_gap_of_kind(session.client(), PROBE_GAP_CAPTURE_ERROR, static_cast<int32_t>(kind),
                    session.step(), error.what());
}

PyObject* RunIn(const Scope& scope, Original original) {
  const ScopeGuard guard(scope);
  return original();
}

// Whether the call will run torch's code alone, and no __torch_function__ or callback.
bool IsPlain(const PythonArguments& arguments) {
  bool plain = !at::impl::torch_function_mode_enabled();
  arguments.ForEach([&](PyObject*, PyObject* value) {
    plain = plain && (THPVariable_CheckExact(value) ||
                      (!THPVariable_Check(value) && PyCallable_Check(value) == 0));
  });
  return plain;
}

// "aten::add.Tensor" becomes "Aten.add", and "npu::npu_swiglu" "NPU.npu_swiglu". The profiler's
// operators get no name: they open and close scopes, which must not be nested in one of their own.
Hook HookOfOperatorObject(PyObject* object) {
  PyObject* text = OwnAttribute(object, "_qualified_op_name");
  if (text == nullptr) text = OwnAttribute(object, "_name");
  const char* bytes = text != nullptr && PyUnicode_Check(text) ? PyUnicode_AsUTF8(text) : nullptr;
  const std::string name = bytes == nullptr ? "" : bytes;
  PyErr_Clear();
  Session& session = Session::Get();
  const size_t colons = name.find("::");
  if (colons == std::string::npos) return {HookKind::kOperatorObject, session.Intern("Custom.op")};
  const std::string space = name.substr(0, colons);
  if (space == "profiler") return {};
  const std::string base = name.substr(colons + 2, name.find('.', colons) - colons - 2);
  if (space == "npu") return {HookKind::kVendorApi, session.Intern("NPU." + base), object};
  return {HookKind::kOperatorObject,
          session.Intern((space == "aten" ? "Aten" : space) + "." + base)};
}

bool HasRecord(HookKind api) {
  return api != HookKind::kUnlistedApi && api != HookKind::kOperatorObject;
}

// Nothing if the API has no record.
std::optional<Record::Heading> HeadingOfApi(HookKind kind, const Site& site,
                                            const PythonArguments& arguments) {
  const Plan plan = Session::Get().plan();
  const bool judged = kind == HookKind::kRegisteredApi;
  if (!HasRecord(kind) || !(plan.apis || (judged && plan.operators))) return std::nullopt;
  Record::Heading heading{.kind = judged ? Record::Kind::kApi : Record::Kind::kFunction,
                          .op = site.api,
                          .depth = DepthOf(site.marks, Direction::kForward),
                          .communicates = kind == HookKind::kCollective};
  // What is left out is not to be judged.
  if (!heading.depth) heading.kind = Record::Kind::kFunction;
  if (!plan.sampled) return heading;
  std::vector<c10::IValue> values;
  arguments.ForEach([&](PyObject*, PyObject* value) { values.push_back(FromPython(value)); });
  return Sample(heading, c10::ArrayRef<const c10::IValue>(values.data(), values.size()))
             ? std::optional(heading)
             : std::nullopt;
}

PyObject* RunCollective(Record::Pointer record, Original original) {
  Transfers transfers;
  Transfers* outer = std::exchange(CollectedTransfers(), &transfers);
  PyObject* result = original();
  CollectedTransfers() = outer;
  if (result == nullptr) {
    Record::Finish(std::move(record), Record::End::kRaised);
  } else {
    FinishWhenComplete(std::move(record), std::move(transfers), &Record::AddArgumentsAgain);
  }
  return result;
}

PyObject* RunRecorded(const Record::Heading& heading, const PythonArguments& arguments,
                      Original original) {
  const Site site = CurrentScope().site;
  Record::Pointer record = Record::Begin(heading, CurrentScope());
  if (record != nullptr) {
    const OverheadTimer timer(heading);
    record->Arguments([&] { AddArguments(*record, arguments, heading.communicates); });
  }
  if (heading.communicates) return RunCollective(std::move(record), original);
  PyObject* result = original();
  const OverheadTimer timer(heading);
  if (result == nullptr) {
    Record::Finish(std::move(record), Record::End::kRaised);
    return nullptr;
  }
  if (record != nullptr) record->Results([&] { AddResults(*record, result); });
  Record::Finish(std::move(record));
  if (const at::Tensor* first = FirstTensor(result);
      first != nullptr && Session::Get().plan().apis) {
    Quietly(Record::Kind::kFunction, [&] { WatchApiGradient(*first, site); });
  }
  return result;
}

// For an API that has no record of its own: task free_benchmark may want it.
PyObject* RunUnrecorded(const Hook& hook, const PythonArguments& arguments, Original original) {
  const Scope scope = CurrentScope();
  if (IsHandled(hook, scope.site)) return RunHandler(hook, scope.site, arguments);
  const auto substitution =
      scope.in_registered ? Substitution::ForRegisteredApi(hook.name) : nullptr;
  if (substitution == nullptr) return original();
  Record::Pointer record = Record::Begin(
      {.kind = Record::Kind::kApi, .op = scope.site.api, .depth = Depth::kBytes}, scope);
  if (record == nullptr) return original();
  record->Arguments([&] {
    AddArguments(*record, arguments);
    arguments.ForEach(
        [&](PyObject*, PyObject* value) { substitution->AddArgument(FromPython(value)); });
  });
  PyObject* result = original();
  if (result == nullptr) {
    Substitution::Discard(std::move(record));
    return nullptr;
  }
  c10::IValue results;
  record->Results([&] {
    AddResults(*record, result);
    results = FromPython(result);
  });
  const pybind11::gil_scoped_release release;
  substitution->Finish(std::move(record), results);
  return result;
}

// These change a tensor with no operator, or lend it to a library that may.
bool WritesUnseen(uint32_t api) {
  static const std::array names = [] {
    Session& session = Session::Get();
    return std::array{session.Intern("Tensor.apply_"), session.Intern("Tensor.map_"),
                      session.Intern("Tensor.map2_"), session.Intern("Torch._to_dlpack"),
                      session.Intern("Torch._to_dlpack_versioned")};
  }();
  return std::ranges::find(names, api) != names.end();
}

PyObject* RunApi(const Hook& hook, const PythonArguments& arguments, Original original) {
  Scope scope = ScopeHere();
  // module_dump suspends msprobe's own APIs, and their counters with them.
  if (DumpingModule() && hook.kind != HookKind::kRegisteredApi) return RunIn(scope, original);
  std::optional<Record::Heading> heading;
  Site& site = scope.site;
  Quietly(Record::Kind::kFunction, [&] {
    OptimizerNames::Update();
    site.api = Session::Get().NextLabel(hook.name);
    site.marks =
        MarksOfApi(site.api, site.marks, HasRecord(hook.kind) || Session::Get().plan().operators);
    site.builtin = hook.kind <= HookKind::kUnlistedApi && IsPlain(arguments);
    EnterStretch(Unit::kApi, site.api, Direction::kForward);
    heading = HeadingOfApi(hook.kind, site, arguments);
  });
  scope.node = 0;
  scope.autocast = AutocastDType();
  scope.in_api = true;
  scope.in_registered = hook.kind == HookKind::kRegisteredApi;
  if (scope.in_registered || WritesUnseen(hook.name)) Provenance::NoteUnseenWrites();

  const ScopeGuard guard(scope);
  Readings& readings = Readings::OfThisThread();
  readings.Begin(site.builtin && heading);
  ForgetArrivals();
  PyObject* result = heading ? RunRecorded(*heading, arguments, original)
                             : RunUnrecorded(hook, arguments, original);
  readings.End();
  LeaveStretch(Unit::kApi, site.api, Direction::kForward);
  return result;
}

// Visits the module's own parameters.
void ForEachParameter(PyObject* module, c10::function_ref<void(uint32_t, PyObject*)> visit) {
  PyObject* parameters = OwnAttribute(module, "_parameters");
  if (parameters == nullptr || !PyDict_Check(parameters)) return;
  PythonArguments{.keywords = parameters}.ForEach([&](PyObject* name, PyObject* parameter) {
    if (THPVariable_Check(parameter)) visit(NameOf(name), parameter);
  });
}

// `as_called` is the module's scope with its caller's site, which is its place in the tree.
PyObject* RunRecordedModule(PyObject* module, probe_label label, const Scope& as_called,
                            const PythonArguments& arguments, Original original) {
  const Site& site = as_called.site;
  Record::Pointer record;
  std::optional<Depth> depth;
  const auto begin = [&] {
    depth = DepthOf(site.marks, Direction::kForward);
    record = Record::Begin({.kind = Record::Kind::kModule, .op = label, .depth = depth}, as_called);
    if (record != nullptr) record->Arguments([&] { AddArguments(*record, arguments); });
  };
  begin();
  std::optional<ModuleGradients> gradients;
  std::vector<at::Tensor> tensors;
  Quietly(Record::Kind::kModule, [&] {
    for (PyObject* input : arguments.positional) FindTensorsThatRequireGrad(input, tensors);
    gradients.emplace(label, site, std::exchange(tensors, {}));
  });

  PyObject* result = original();
  if (result == nullptr) {
    Record::Finish(std::move(record), Record::End::kRaised);
    return nullptr;
  }
  // A module is within `scope` if its return is.
  if (depth != DepthOf(site.marks, Direction::kForward)) begin();
  if (record != nullptr) {
    record->Parameters([&] {
      ForEachParameter(module, [&](uint32_t name, PyObject* p) { AddValue(*record, p, {name}); });
    });
    record->Results([&] { AddResults(*record, result); });
    Record::Finish(std::move(record));
  }
  Quietly(Record::Kind::kModule, [&] {
    std::vector<NamedParameter> trainable;
    ForEachParameter(module, [&](uint32_t name, PyObject* parameter) {
      const at::Tensor& tensor = THPVariable_Unpack(parameter);
      if (tensor.requires_grad()) trainable.push_back({name, tensor});
    });
    FindTensorsThatRequireGrad(result, tensors);
    if (gradients) gradients->Watch(tensors, trainable);
  });
  return result;
}

PyObject* RunModule(PyObject* module, const PythonArguments& arguments, Original original) {
  CountToken(module);
  NamedModule named;
  Quietly(Record::Kind::kModule, [&] { named = FindModule(module, !CurrentScope().in_module); });
  Session& session = Session::Get();
  // Outside token_range a module's calls are still numbered, so that its n-th token is call n.
  const probe_label label = named.name == 0 ? probe_label{} : session.NextLabel(named.name);
  if (!Session::Capturing()) return original();

  Scope scope = ScopeHere();
  scope.in_module = true;
  if (std::exchange(scope.node, 0) != 0) scope.site.api = {};
  if (named.name == 0) return RunIn(scope, original);
  Scope as_called = scope;
  const probe_level level = session.settings().level;
  const bool by_module = level == PROBE_L0 || level == PROBE_MIX;
  Quietly(Record::Kind::kModule, [&] {
    as_called.site.marks = MarksOfModule(label, scope.site.marks, by_module || named.dumped);
  });
  scope.site.module = label;
  if (by_module) scope.site.marks = as_called.site.marks;

  const ScopeGuard guard(scope);
  EnterStretch(Unit::kModule, label, Direction::kForward);
  const bool recorded =
      named.dumped ? !session.plan().sampled : session.plan().modules && named.plain;
  PyObject* result =
      recorded ? RunRecordedModule(module, label, as_called, arguments, original) : original();
  LeaveStretch(Unit::kModule, label, Direction::kForward);
  return result;
}

bool InsideTheJob() {
  // torch.compile calls the same functions while it traces, on fake tensors.
  return !InsideKernel() &&
         !c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE);
}

}  // namespace

Scope ScopeHere() {
  Scope scope = CurrentScope();
  Quietly(Record::Kind::kFunction, [&] { scope.anchor = CurrentFrame(scope.anchor); });
  scope.site.frame = scope.anchor.id;
  return scope;
}

bool Observing() { return Session::Capturing() && InsideTheJob(); }

pybind11::object CallHooked(const Hook& hook, const pybind11::function& function,
                            const pybind11::tuple& args, const pybind11::dict& kwargs) {
  PyObject* result = RunHooked(
      hook,
      {.positional = {PySequence_Fast_ITEMS(args.ptr()), args.size()}, .keywords = kwargs.ptr()},
      [&] { return PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr()); });
  if (result == nullptr) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(result);
}

PyObject* RunHooked(const Hook& hook, const PythonArguments& arguments, Original original) {
  // These two are functions of a class, and get the object first.
  if (hook.kind == HookKind::kModule || hook.kind == HookKind::kOperatorObject) {
    if (arguments.positional.empty()) return original();
    PyObject* object = arguments.positional.front();
    PythonArguments rest = arguments;
    rest.positional = rest.positional.subspan(1);
    if (hook.kind == HookKind::kModule) {
      const bool watching = (Session::Capturing() || AwaitingToken()) && InsideTheJob();
      return watching ? RunModule(object, rest, original) : original();
    }
    if (!Observing() || CurrentScope().in_api) return original();
    const Hook api = HookOfOperatorObject(object);
    return api.name == 0 ? original() : RunApi(api, rest, original);
  }
  if (hook.kind == HookKind::kWatchedInKernels && Session::Capturing() && RunningCustomOperator()) {
    return RunWatched(hook.watcher, arguments, original);
  }
  if (!Observing()) return original();
  switch (hook.kind) {
    case HookKind::kOptimizer:
    case HookKind::kClipping: {
      if (!CurrentScope().in_optimizer) Quietly(Record::Kind::kFunction, NameGradients);
      Scope scope = ScopeHere();
      scope.in_optimizer = true;
      scope.clipping = scope.clipping || hook.kind == HookKind::kClipping;
      scope.in_module = false;
      return RunIn(scope, original);
    }
    case HookKind::kOptimizerStep: {
      if (arguments.positional.empty()) return original();
      const OptimizerNames names(arguments.positional.front());
      Quietly(Record::Kind::kFunction, [&] { DeclareReplicas(arguments.positional.front()); });
      Quietly(Record::Kind::kFunction, NameGradients);
      return original();
    }
    case HookKind::kPlace:
      return RunIn(ScopeHere(), original);
    case HookKind::kUnseen:
      CountUnseenKernel();
      return original();
    case HookKind::kWatched:
    case HookKind::kWatchedInKernels:
      return RunWatched(hook.watcher, arguments, original);
    case HookKind::kCompiler: {
      const Unobserved unobserved;
      return original();
    }
    default:
      return CurrentScope().in_api ? original() : RunApi(hook, arguments, original);
  }
}

uint32_t RecordSaved(PyObject* name, std::optional<uint32_t> index, PyObject* value,
                     bool gradient) {
  Session& session = Session::Get();
  const uint32_t text = session.Intern(pybind11::handle(name).cast<std::string>());
  const probe_label label = index ? probe_label{text, *index} : session.NextLabel(text);
  const Depth depth = session.settings().task == PROBE_TENSORS ? Depth::kBytes : Depth::kStatistics;
  if (auto record = Record::Begin(
          {.kind = Record::Kind::kSaved, .op = label, .depth = depth, .gradient = gradient},
          ScopeHere())) {
    record->Results([&] { AddValue(*record, value, {}); });
    Record::Finish(std::move(record));
  }
  return label.index;
}

}  // namespace probe::capture
