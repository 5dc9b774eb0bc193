#include "client/capture/observer.h"

#include <exception>
#include <string_view>

#include <ATen/Parallel.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>

#include "client/capture/operator_info.h"
#include "client/capture/record.h"
#include "client/capture/scope.h"
#include "client/capture/session.h"

namespace probe::capture {
namespace {

// The engine opens this event around a node and the accumulation of its gradients.
constexpr std::string_view kNodeEvent = "autograd::engine::evaluate_function: ";

// Kernels do not nest, so a thread needs one record.
struct OpenKernel {
  const at::RecordFunction* function = nullptr;
  bool recorded = false;
  int exceptions = 0;
  Record record;
};

thread_local OpenKernel kernel;

// Not a ScopeGuard: Python may keep an event's context long after the event has ended.
struct ScopeContext : at::ObserverContext {
  explicit ScopeContext(const Scope& scope) : outer(ExchangeScope(scope)) {}
  const Scope outer;
};

std::unique_ptr<at::ObserverContext> EnterEvent(std::string_view name) {
  if (name.starts_with("Optimizer.")) {
    Scope scope = CurrentScope();
    scope.in_optimizer = true;
    scope.in_module = false;
    return std::make_unique<ScopeContext>(scope);
  }
  if (!name.starts_with(kNodeEvent)) return nullptr;
  const auto node = torch::autograd::get_current_node();
  if (!node) return nullptr;
  // This notes the nodes that were made since the scope last changed.
  const Scope outer = ExchangeScope(CurrentScope());
  Scope scope{.site = OriginOf(node->thread_id(), node->sequence_nr()),
              .node = Session::Get().Intern(name.substr(kNodeEvent.size())),
              .in_backward = true,
              .backward_has_grad = c10::GradMode::is_enabled()};
  if (scope.site.frame == 0) scope.site.frame = outer.site.frame;
  return std::make_unique<ScopeContext>(scope);
}

std::unique_ptr<at::ObserverContext> OnStart(const at::RecordFunction& function) {
  // A parallel region is the inside of a kernel, seen from its helper threads.
  if (!Session::Capturing() || InsideKernel() || at::in_parallel_region()) return nullptr;
  const OperatorInfo* info = FindOperator(function);
  if (info == nullptr) return EnterEvent(function.name());
  const OperatorInfo::Role role = info->RoleFor(function.inputs());
  if (role == OperatorInfo::Role::kOuter) return nullptr;

  OpenKernel& open = kernel;
  InsideKernel() = true;
  open.function = &function;
  open.recorded = role == OperatorInfo::Role::kKernel;
  if (open.recorded) {
    open.exceptions = std::uncaught_exceptions();
    const probe_label op{info->name, Session::Get().NextLabel(info->counter).index};
    open.record.Begin(Record::Kind::kOperator, op, info->depth, info->parameters,
                      function.inputs());
  }
  return nullptr;
}

void OnEnd(const at::RecordFunction& function, at::ObserverContext* context) {
  if (context != nullptr) {
    ExchangeScope(static_cast<ScopeContext*>(context)->outer);
    return;
  }
  OpenKernel& open = kernel;
  if (open.function != &function) return;
  if (open.recorded) {
    open.record.End(function.outputs(), std::uncaught_exceptions() > open.exceptions);
  }
  open.function = nullptr;
  InsideKernel() = false;
}

at::CallbackHandle handle = at::INVALID_CALLBACK_HANDLE;

}  // namespace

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
