#include "client/capture/observer.h"

#include <exception>
#include <string_view>

#include <ATen/Parallel.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>

#include "client/capture/collectives.h"
#include "client/capture/dtensor_call.h"
#include "client/capture/judged_call.h"
#include "client/capture/local_mean.h"
#include "client/capture/operator_info.h"
#include "client/capture/provenance.h"
#include "client/capture/readings.h"
#include "client/capture/record.h"
#include "client/capture/region.h"
#include "client/capture/scope.h"
#include "client/capture/session.h"
#include "client/capture/step_count.h"
#include "client/capture/substitution.h"
#include "client/capture/tensor_kinds.h"
#include "client/transport/probe_local.h"

namespace probe::capture {
namespace {

// The engine opens this event around a node and the accumulation of its gradients.
constexpr std::string_view kNodeEvent = "autograd::engine::evaluate_function: ";

// One dispatcher call between its two callbacks.
struct OpenCall {
  Record::Heading heading;
  Record::Pointer record;
  int exceptions = 0;
  size_t results = 0;
  std::shared_ptr<Transfer> transfer;
  std::unique_ptr<Substitution> substitution;
  const OperatorInfo* followed = nullptr;  // Set if regions have been told of the call.
  std::optional<Scope> outer;              // At level L2, where the calls inside are recorded too.
};

// Kernels do not nest, so a thread needs one.
struct OpenKernel : OpenCall {
  const at::RecordFunction* function = nullptr;
  bool delivers_late = false;
};

thread_local OpenKernel kernel;

// Not a ScopeGuard: Python may keep an event's context long after the event has ended.
struct Context : at::ObserverContext {
  OpenCall call;
  std::unique_ptr<DTensorCall> on_dtensors;
  bool node = false;
};

std::unique_ptr<Context> Enter(const Scope& scope) {
  auto context = std::make_unique<Context>();
  context->call.outer = ExchangeScope(scope);
  return context;
}

std::unique_ptr<Context> EnterNode(std::string_view name) {
  const auto node = torch::autograd::get_current_node();
  if (!node) return nullptr;
  // This notes the nodes that were made since the scope last changed.
  const Scope outer = ExchangeScope(CurrentScope());
  Scope scope{.site = OriginOf(node->thread_id(), node->sequence_nr()),
              .anchor = outer.anchor,
              .node = Session::Get().Intern(name),
              .node_number = node->sequence_nr(),
              .in_backward = true,
              .in_checkpoint_node = name.find("Checkpoint") != name.npos,
              .backward_has_grad = c10::GradMode::is_enabled()};
  if (scope.site.frame == 0) scope.site.frame = outer.site.frame;
  EnterStretch(Unit::kApi, scope.site.api, Direction::kBackward);
  Readings::OfThisThread().Begin(scope.site.builtin);
  std::unique_ptr<Context> context = Enter(scope);
  context->node = true;
  return context;
}

std::unique_ptr<Context> EnterEvent(std::string_view name) {
  if (name.starts_with(kNodeEvent)) return EnterNode(name.substr(kNodeEvent.size()));
  if (name.starts_with("Optimizer.")) {
    if (name.starts_with("Optimizer.step")) NoteOptimizerStep();
    Scope scope = CurrentScope();
    scope.in_optimizer = true;
    scope.in_module = false;
    return Enter(scope);
  }
  if (name.starts_with("fused_")) CountUnseenKernel();  // TorchScript's fuser names them so.
  return nullptr;
}

// A boxed call, as TorchScript makes them, is reported with all of its caller's stack.
template <typename Value>
c10::ArrayRef<Value> Topmost(c10::ArrayRef<Value> stack, size_t count) {
  return stack.size() > count ? stack.slice(stack.size() - count) : stack;
}

// Takes the call's arguments, if it is to be recorded.
void Open(OpenCall& call, Record::Kind kind, const OperatorInfo& info,
          c10::ArrayRef<const c10::IValue> arguments) {
  Session& session = Session::Get();
  const Scope& scope = CurrentScope();
  const Plan plan = session.plan();
  const bool nests = session.settings().level == PROBE_L2;
  call.substitution = Substitution::ForOperator(info, scope, arguments);
  // A folder has DDP's collectives, which no API stands for.
  if (!plan.operators && call.substitution == nullptr &&
      !(plan.apis && info.communicates && CollectedTransfers() == nullptr)) {
    return;
  }
  const Direction direction =
      scope.phase(false) == Phase::kBackward ? Direction::kBackward : Direction::kForward;
  const probe_label base = session.NextLabel(info.counter);
  const Marks marks = MarksOfOperator(base, scope.site.api, direction, scope.site.marks);
  call.heading = {.kind = kind,
                  .op = {info.name, base.index},
                  .depth = call.substitution != nullptr ? Depth::kBytes : DepthOf(marks, direction),
                  .communicates = info.communicates,
                  .sends_buffers = call.transfer != nullptr && SendsItsBuffers(*call.transfer),
                  .random = info.random};
  if (!call.heading.depth) return;
  // A view or an allocation has nothing to check, so it must not take the place of a call that has.
  if (plan.sampled && !info.has_values) return Sampler::Get().PassOver();
  if (!Sample(call.heading, arguments)) return;
  if (!info.has_values && !nests) call.heading.depth = Depth::kGeometry;

  const OverheadTimer timer(call.heading);
  call.exceptions = std::uncaught_exceptions();
  call.results = info.handle.schema().returns().size();
  call.record = Record::Begin(call.heading, scope);
  if (call.record == nullptr) return;
  call.record->Arguments([&] {
    TORCH_CHECK(arguments.size() == info.parameters.size(), "the arguments of ",
                info.handle.schema().name(), " do not fit its schema");
    for (size_t i = 0; i < arguments.size(); ++i)
      call.record->Add(arguments[i], info.parameters[i]);
  });
  if (!nests) return;
  Scope inner = scope;
  inner.outer = call.heading.op;
  call.outer = ExchangeScope(inner);
}

void TellRegions(OpenCall& call, const OperatorInfo& info,
                 c10::ArrayRef<const c10::IValue> arguments) {
  call.followed = &info;
  call.exceptions = std::uncaught_exceptions();
  Region::BeforeOperator(info, arguments);
}

void Close(OpenCall& call, c10::ArrayRef<c10::IValue> results) {
  if (call.outer) ExchangeScope(*std::exchange(call.outer, std::nullopt));
  const bool raised = std::uncaught_exceptions() > call.exceptions;
  if (const OperatorInfo* info = std::exchange(call.followed, nullptr);
      info != nullptr && !raised) {
    Region::AfterOperator(*info, Topmost(results, info->handle.schema().returns().size()));
  }
  const std::shared_ptr<Transfer> transfer = std::move(call.transfer);
  if (transfer != nullptr && !raised) LaunchTransfer(transfer, results);
  results = Topmost(results, call.results);
  const std::unique_ptr<Substitution> substitution = std::move(call.substitution);
  Record::Pointer record = std::move(call.record);
  if (record == nullptr) return;

  const OverheadTimer timer(call.heading);
  if (raised && substitution != nullptr) return Substitution::Discard(std::move(record));
  if (raised) return Record::Finish(std::move(record), Record::End::kRaised);
  const auto add = [](Record& to, c10::ArrayRef<c10::IValue> values) {
    for (const c10::IValue& value : values) to.Add(value, {});
  };
  if (transfer != nullptr) {
    return FinishWhenComplete(std::move(record), {transfer},
                              [add, kept = results.vec()](Record& to) { add(to, kept); });
  }
  record->Results([&] { add(*record, results); });
  if (substitution != nullptr) return substitution->Finish(std::move(record), results);
  Record::Finish(std::move(record));
}

std::unique_ptr<Context> EnterNested(const OperatorInfo* info, const at::RecordFunction& function) {
  if (info == nullptr) return nullptr;
  auto context = std::make_unique<Context>();
  Open(context->call, Record::Kind::kNestedOperator, *info,
       Topmost(function.inputs(), info->parameters.size()));

  return context;
}

std::unique_ptr<at::ObserverContext> OnStart(const at::RecordFunction& function) {
  // A parallel region is the inside of a kernel, seen from its helper threads.
  if (!Session::Capturing() || at::in_parallel_region()) return nullptr;
  OpenKernel& open = kernel;
  if (InsideKernel()) return open.outer ? EnterNested(FindOperator(function), function) : nullptr;
  const OperatorInfo* info = FindOperator(function);
  if (info == nullptr) return EnterEvent(function.name());
  const auto arguments = Topmost(function.inputs(), info->parameters.size());
  const OperatorInfo::Role role = info->RoleFor(arguments);
  if (role == OperatorInfo::Role::kOuter || role == OperatorInfo::Role::kSubclass) {
    std::unique_ptr<Context> context =
        Session::Get().settings().level == PROBE_L2 ? EnterNested(info, function) : nullptr;
    // A compiled graph has functional collectives, and not the transfers that they come to.
    if (info->forwards && Region::AnyFollows()) {
      if (context == nullptr) context = std::make_unique<Context>();
      TellRegions(context->call, *info, arguments);
    }
    if (role == OperatorInfo::Role::kOuter) return context;
    if (auto call = DTensorCall::Begin(*info, arguments)) {
      if (context == nullptr) context = std::make_unique<Context>();
      context->on_dtensors = std::move(call);
    }
    return context;
  }

  NoteCallInStep();
  InsideKernel() = true;
  open.function = &function;
  open.delivers_late = info->DeliversLate(arguments);
  if (role == OperatorInfo::Role::kPretend) return nullptr;
  // A view, or another transfer, may name a tensor that has yet to arrive.
  const bool uses_values = info->has_values && !info->communicates;
  PollTransfers(uses_values ? arguments : c10::ArrayRef<const c10::IValue>());
  ForgetArrivals();
  for (size_t i = 0; open.delivers_late && i < arguments.size(); ++i) {
    if (info->parameters[i].written) ForEachTensor(arguments[i], NoteArriving);
  }
  if (info->communicates) {
    open.exceptions = std::uncaught_exceptions();
    open.transfer = BeginTransfer(*info, arguments);
  }
  if (Region::AnyFollows()) TellRegions(open, *info, arguments);
  if (uses_values) BeforeLocalOperator(*info, arguments);
  Open(open, Record::Kind::kOperator, *info, arguments);
  for (size_t i = 0; i < arguments.size() && Session::Get().plan().traces(); ++i) {
    if (info->parameters[i].written) ForEachTensor(arguments[i], Provenance::NoteWrite);
  }
  Readings& readings = Readings::OfThisThread();
  if (open.record == nullptr || open.outer || info->communicates) readings.End();
  if (info->has_values) readings.Age();
  return nullptr;
}

void OnEnd(const at::RecordFunction& function, at::ObserverContext* any_context) {
  if (auto* context = static_cast<Context*>(any_context)) {
    if (context->node) Readings::OfThisThread().End();
    if (const auto call = std::move(context->on_dtensors)) call->Finish(function.outputs());
    return Close(context->call, function.outputs());
  }
  OpenKernel& open = kernel;
  if (open.function != &function) return;
  if (open.delivers_late && !function.outputs().empty()) {
    ForEachTensor(function.outputs().back(), NoteArriving);
  }
  AfterLocalOperator(function.outputs());
  Close(open, function.outputs());
  open.function = nullptr;
  if (const Session& session = Session::Get(); session.local())
    probe_local_deliver(session.client());
  InsideKernel() = false;
}

at::CallbackHandle handle = at::INVALID_CALLBACK_HANDLE;

}  // namespace

const OperatorInfo* RunningCustomOperator() {
  const OperatorInfo* info = kernel.function == nullptr ? nullptr : FindOperator(*kernel.function);
  return info == nullptr || info->handle.schema().name().starts_with("aten::") ? nullptr : info;
}

void NoteUnseenKernel() {
  Readings::OfThisThread().End();
  if (!CurrentScope().in_registered) Provenance::GiveUpStep();
}

void CountUnseenKernel() {
  NoteUnseenKernel();
  if (CurrentScope().in_registered) return;
  probe_gap(Session::Get().client(), PROBE_GAP_COMPILED_KERNEL, Session::Get().step(), nullptr);
}

void AttachObserver() {
  WatchOperatorRegistry();
  handle =
      at::addGlobalCallback(at::RecordFunctionCallback(OnStart, OnEnd)
                                .needsInputs(true)
                                .needsOutputs(true)
                                .scopes({at::RecordScope::FUNCTION, at::RecordScope::USER_SCOPE}));
}

void DetachObserver() { at::removeCallback(std::exchange(handle, at::INVALID_CALLBACK_HANDLE)); }

}  // namespace probe::capture
