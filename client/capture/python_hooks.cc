#include "client/capture/python_hooks.h"

#include <array>
#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "client/capture/module_names.h"
#include "client/capture/precision.h"
#include "client/capture/python_attribute.h"
#include "client/capture/python_stack.h"
#include "client/capture/session.h"

namespace probe::capture {
namespace {

constexpr size_t kMaxMethods = 768;

struct Hook {
  HookKind kind = HookKind::kApi;
  uint32_t name = 0;
};

// A function or a builtin, entered through its vectorcall pointer.
struct FunctionHook : Hook {
  vectorcallfunc original = nullptr;  // Null for a builtin that takes a tuple.
};

// A method descriptor. Binding one makes a new builtin, so the hook must be in its definition. A
// definition's function is told nothing of who it is, so each hook has a trampoline of its own.
struct MethodHook : Hook {
  PyMethodDescrObject* descriptor = nullptr;
  PyMethodDef* original = nullptr;
  PyMethodDef replacement{};
};

struct Hooks {
  std::unordered_map<PyObject*, FunctionHook> functions;
  std::deque<MethodHook> methods;
  std::vector<PyMappingMethods*> indexed;
  PyMappingMethods original_indexing{};
  Hook get_item;
  Hook set_item;
};

Hooks& TheHooks() {
  static auto* const hooks = new Hooks;
  return *hooks;
}

// "aten::add.Tensor" becomes "Aten.add", and "npu::npu_swiglu" "NPU.npu_swiglu". The profiler's
// operators get 0: they open and close scopes, which must not be nested in one of their own.
uint32_t OperatorObjectName(PyObject* object) {
  PyObject* text = OwnAttribute(object, "_qualified_op_name");
  if (text == nullptr) text = OwnAttribute(object, "_name");
  const char* bytes = text != nullptr && PyUnicode_Check(text) ? PyUnicode_AsUTF8(text) : nullptr;
  const std::string name = bytes == nullptr ? "" : bytes;
  PyErr_Clear();
  const size_t colons = name.find("::");
  if (colons == std::string::npos) return Session::Get().Intern("Custom.op");
  const std::string space = name.substr(0, colons);
  if (space == "profiler") return 0;
  const std::string base = name.substr(colons + 2, name.find('.', colons) - colons - 2);
  return Session::Get().Intern((space == "aten"  ? "Aten"
                                : space == "npu" ? "NPU"
                                                 : space) +
                               "." + base);
}

// Nothing if the call changes no scope. `self` is its first argument, or null.
std::optional<Scope> ScopeFor(const Hook& hook, PyObject* self) noexcept try {
  if (!Observing()) return std::nullopt;
  Scope scope = CurrentScope();
  switch (hook.kind) {
    case HookKind::kApi:
      return scope.in_api ? std::nullopt : std::optional(ApiScope(hook.name));
    case HookKind::kOperatorObject: {
      const uint32_t name = scope.in_api || self == nullptr ? 0 : OperatorObjectName(self);
      return name == 0 ? std::nullopt : std::optional(ApiScope(name));
    }
    case HookKind::kModule:
      if (self == nullptr) return std::nullopt;
      if (const uint32_t name = ModuleName(self, !scope.in_module); name != 0) {
        scope.site.module = Session::Get().NextLabel(name);
      }
      scope.in_module = true;
      if (std::exchange(scope.node, 0) != 0) scope.site.api = {};
      break;
    case HookKind::kOptimizer:
      scope.in_optimizer = true;
      scope.in_module = false;
      break;
    case HookKind::kPlace:
      break;
  }
  scope.site.frame = CurrentFrame();
  return scope;
} catch (const std::exception&) {
  return std::nullopt;
}

template <typename Body>
auto Within(const Hook& hook, PyObject* self, Body body) {
  const std::optional<Scope> scope = ScopeFor(hook, self);
  if (!scope) return body();
  const ScopeGuard guard(*scope);
  return body();
}

PyObject* CallWithTuple(PyObject* callable, PyObject* const* args, Py_ssize_t count,
                        PyObject* names) {
  PyObject* tuple = PyTuple_New(count);
  PyObject* keywords = names == nullptr ? nullptr : PyDict_New();
  bool ready = tuple != nullptr && (names == nullptr || keywords != nullptr);
  for (Py_ssize_t i = 0; ready && i < count; ++i) PyTuple_SET_ITEM(tuple, i, Py_NewRef(args[i]));
  for (Py_ssize_t i = 0; ready && names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
    ready = PyDict_SetItem(keywords, PyTuple_GET_ITEM(names, i), args[count + i]) == 0;
  }
  PyObject* result = ready ? Py_TYPE(callable)->tp_call(callable, tuple, keywords) : nullptr;
  Py_XDECREF(tuple);
  Py_XDECREF(keywords);
  return result;
}

// torch.library.custom_op gives its operators a short cut from Python to Python, on which no
// observer sees them. This is such an operator's ordinary way through the dispatcher, and null for
// any other.
PyObject* DispatcherRoute(PyObject* operator_object) {
  return Observing() && OwnAttribute(operator_object, "_pyobj_dispatcher") != nullptr
             ? OwnAttribute(operator_object, "_cpp_dispatch_handle")
             : nullptr;
}

PyObject* FunctionTrampoline(PyObject* callable, PyObject* const* args, size_t flagged_count,
                             PyObject* names) {
  const FunctionHook& hook = TheHooks().functions.find(callable)->second;
  const Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
  PyObject* self = count > 0 ? args[0] : nullptr;
  PyObject* route =
      hook.kind == HookKind::kOperatorObject && self != nullptr ? DispatcherRoute(self) : nullptr;
  return Within(hook, self, [&] {
    if (route != nullptr) return PyObject_Vectorcall(route, args + 1, count - 1, names);
    return hook.original != nullptr ? hook.original(callable, args, flagged_count, names)
                                    : CallWithTuple(callable, args, count, names);
  });
}

template <typename... Args>
[[gnu::noinline]] PyObject* CallMethod(size_t index, Args... args) {
  const MethodHook& hook = TheHooks().methods[index];
  const auto original = reinterpret_cast<PyObject* (*)(Args...)>(
      reinterpret_cast<void (*)()>(hook.original->ml_meth));
  return Within(hook, nullptr, [&] { return original(args...); });
}

template <size_t kIndex, typename... Args>
PyObject* MethodTrampoline(Args... args) {
  return CallMethod(kIndex, args...);
}

template <typename... Args, size_t... kIndex>
PyCFunction TrampolineAt(size_t index, std::index_sequence<kIndex...>) {
  static constexpr std::array kTable = {&MethodTrampoline<kIndex, Args...>...};
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(kTable[index]));
}

bool AddMethodHook(PyMethodDescrObject* descriptor, const Hook& hook) {
  std::deque<MethodHook>& methods = TheHooks().methods;
  PyMethodDef* original = descriptor->d_method;
  const size_t index = methods.size();
  if (index == kMaxMethods || (original->ml_flags & (METH_FASTCALL | METH_METHOD)) != 0 ||
      std::ranges::count(methods, descriptor, &MethodHook::descriptor) > 0) {
    return false;
  }
  constexpr auto kAll = std::make_index_sequence<kMaxMethods>();
  methods.push_back({hook, descriptor, original, *original});
  methods.back().replacement.ml_meth =
      (original->ml_flags & METH_KEYWORDS) != 0
          ? TrampolineAt<PyObject*, PyObject*, PyObject*>(index, kAll)
          : TrampolineAt<PyObject*, PyObject*>(index, kAll);
  return true;
}

PyObject* GetItemTrampoline(PyObject* self, PyObject* key) {
  const Hooks& hooks = TheHooks();
  return Within(hooks.get_item, self,
                [&] { return hooks.original_indexing.mp_subscript(self, key); });
}

int SetItemTrampoline(PyObject* self, PyObject* key, PyObject* value) {
  const Hooks& hooks = TheHooks();
  return Within(hooks.set_item, self,
                [&] { return hooks.original_indexing.mp_ass_subscript(self, key, value); });
}

vectorcallfunc& Entry(PyObject* callable) {
  return PyFunction_Check(callable) ? reinterpret_cast<PyFunctionObject*>(callable)->vectorcall
                                    : reinterpret_cast<PyCFunctionObject*>(callable)->vectorcall;
}

void Switch(bool on) {
  Hooks& hooks = TheHooks();
  for (const auto& [callable, hook] : hooks.functions) {
    const vectorcallfunc entry = on ? FunctionTrampoline : hook.original;
    if (PyFunction_Check(callable)) {
      // This also tells the interpreter to stop inlining the function.
      PyFunction_SetVectorcall(reinterpret_cast<PyFunctionObject*>(callable), entry);
    } else {
      Entry(callable) = entry;
    }
  }
  for (MethodHook& hook : hooks.methods) {
    hook.descriptor->d_method = on ? &hook.replacement : hook.original;
  }
  for (PyMappingMethods* slots : hooks.indexed) {
    // A slot that the user has overridden since is left alone.
    const auto swap = [on](auto& slot, auto original, auto trampoline) {
      if (slot == (on ? original : trampoline)) slot = on ? trampoline : original;
    };
    swap(slots->mp_subscript, hooks.original_indexing.mp_subscript, &GetItemTrampoline);
    swap(slots->mp_ass_subscript, hooks.original_indexing.mp_ass_subscript, &SetItemTrampoline);
  }
}

}  // namespace

bool Observing() {
  // torch.compile calls the same functions while it traces, on fake tensors.
  return Session::Capturing() && !InsideKernel() &&
         !c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE);
}

Scope ApiScope(uint32_t name) {
  Scope scope = CurrentScope();
  scope.site.api = Session::Get().NextLabel(name);
  scope.site.frame = CurrentFrame();
  scope.node = 0;
  scope.autocast = AutocastDType();
  scope.in_api = true;
  return scope;
}

bool AddHook(PyObject* callable, HookKind kind, std::string_view name) {
  const Hook hook{kind, Session::Get().Intern(name)};
  bool added = false;
  if (Py_IS_TYPE(callable, &PyMethodDescr_Type)) {
    added = AddMethodHook(reinterpret_cast<PyMethodDescrObject*>(callable), hook);
  } else if (PyFunction_Check(callable) ||
             // The interpreter calls other kinds of builtin directly, once they are warm.
             (PyCFunction_Check(callable) &&
              (PyCFunction_GET_FLAGS(callable) & METH_VARARGS) != 0)) {
    added = TheHooks().functions.try_emplace(callable, FunctionHook{hook, Entry(callable)}).second;
  }
  if (added) Py_INCREF(callable);
  return added;
}

void AddIndexingHooks(PyTypeObject* type) {
  Hooks& hooks = TheHooks();
  PyTypeObject* base = type;
  while (base->tp_base != &PyBaseObject_Type) base = base->tp_base;
  hooks.original_indexing = *base->tp_as_mapping;
  hooks.get_item.name = Session::Get().Intern("Tensor.__getitem__");
  hooks.set_item.name = Session::Get().Intern("Tensor.__setitem__");
  hooks.indexed.push_back(type->tp_as_mapping);
  Py_INCREF(type);
}

void InstallHooks() { Switch(true); }

void RemoveHooks() { Switch(false); }

}  // namespace probe::capture
