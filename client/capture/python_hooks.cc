#include "client/capture/python_hooks.h"

#include <array>
#include <deque>
#include <utility>
#include <vector>

#include <c10/util/flat_hash_map.h>
#include <pybind11/pybind11.h>

#include "client/capture/python_attribute.h"
#include "client/capture/session.h"

namespace probe::capture {
namespace {

namespace py = pybind11;

constexpr size_t kMaxMethods = 768;

// A function or a builtin, entered through its vectorcall pointer.
struct FunctionHook : Hook {
  vectorcallfunc original = nullptr;  // Null for a builtin that takes a tuple.
  bool captured = false;              // Otherwise it is there only for its listeners.
  PyObject* listeners = nullptr;      // A list, once it has had any.

  bool HasListeners() const { return listeners != nullptr && PyList_GET_SIZE(listeners) > 0; }
};

// A method descriptor. Binding one makes a new builtin, so the hook must be in its definition. A
// definition's function is told nothing of who it is, so each hook has a trampoline of its own.
struct MethodHook : Hook {
  PyMethodDescrObject* descriptor = nullptr;
  PyMethodDef* original = nullptr;
  PyMethodDef replacement{};
  PyCFunction function = nullptr;  // The original's own.
};

// A builtin that takes a vector, as pybind11 makes them. The interpreter calls its definition's
// function directly, so the hook must be there. It is known by its `self`, which is its own.
struct VectorHook : Hook {
  PyCFunction function = nullptr;  // The definition's own.
};

struct Hooks {
  ska::flat_hash_map<PyObject*, VectorHook> vectors;
  ska::flat_hash_map<PyObject*, FunctionHook> functions;
  std::deque<MethodHook> methods;
  std::vector<PyMappingMethods*> indexed;
  PyMappingMethods original_indexing{};
  Hook get_item{HookKind::kUnlistedApi};
  Hook set_item{HookKind::kApi};
  bool installed = false;
  bool any_listeners = false;
};

Hooks& TheHooks() {
  static auto* const hooks = new Hooks;
  return *hooks;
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

#if PY_VERSION_HEX >> 16 == 0x030B
PyObject* EvaluateFrame(PyThreadState* thread, _PyInterpreterFrame* frame, int raising) {
  return _PyEval_EvalFrameDefault(thread, frame, raising);
}

// Python 3.11 runs one Python function from another without a look at its entry pointer, unless
// frames have an evaluator other than its own. One that torch.compile or a debugger has set serves
// as well, and is left alone.
void HonourEntries(bool on) {
  PyInterpreterState* interpreter = PyInterpreterState_Get();
  const _PyFrameEvalFunction own = _PyEval_EvalFrameDefault;
  if (_PyInterpreterState_GetEvalFrameFunc(interpreter) == (on ? own : EvaluateFrame)) {
    _PyInterpreterState_SetEvalFrameFunc(interpreter, on ? EvaluateFrame : own);
  }
}
#else
void HonourEntries(bool) {}
#endif

PyObject* RunWithListeners(const FunctionHook& hook, const PythonArguments& arguments,
                           Original original) try {
  const auto [positional, keywords] = ToTupleAndDict(arguments);
  PyFrameObject* frame = PyEval_GetFrame();
  const py::handle caller = frame == nullptr ? Py_None : reinterpret_cast<PyObject*>(frame);
  std::vector<py::object> followers;
  // A copy, since a listener may remove itself.
  for (const py::handle listener : py::tuple(py::reinterpret_borrow<py::list>(hook.listeners))) {
    py::object follower = listener(py::handle(hook.callable), positional, keywords, caller);
    if (!follower.is_none()) followers.push_back(std::move(follower));
  }
  auto result = py::reinterpret_steal<py::object>(original());
  if (!result) return nullptr;
  for (const py::object& follower : followers) follower(result);
  return result.release().ptr();
} catch (py::error_already_set& error) {
  error.restore();
  return nullptr;
} catch (const std::exception&) {
  return PyErr_NoMemory();
}

PyObject* FunctionTrampoline(PyObject* callable, PyObject* const* args, size_t flagged_count,
                             PyObject* names) {
  const Hooks& hooks = TheHooks();
  HonourEntries(hooks.installed || hooks.any_listeners);  // Another evaluator may have gone since.
  // A copy, since the call may add hooks.
  const FunctionHook hook = hooks.functions.find(callable)->second;
  const Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
  const PythonArguments arguments{.positional = {args, args + count}, .names = names};
  PyObject* route =
      hook.kind == HookKind::kOperatorObject && count > 0 ? DispatcherRoute(args[0]) : nullptr;
  const auto original = [&] {
    if (route != nullptr) return PyObject_Vectorcall(route, args + 1, count - 1, names);
    return hook.original != nullptr ? hook.original(callable, args, flagged_count, names)
                                    : CallWithTuple(callable, args, count, names);
  };
  const auto run = [&] {
    return hook.captured ? RunHooked(hook, arguments, original) : original();
  };
  return hook.HasListeners() ? RunWithListeners(hook, arguments, run) : run();
}

// `given` is a tuple, one argument or null, as the definition's flags say.
template <typename... Keywords>
[[gnu::noinline]] PyObject* CallMethod(size_t index, PyObject* self, PyObject* given,
                                       Keywords... keywords) {
  const MethodHook& hook = TheHooks().methods[index];
  const auto original = reinterpret_cast<PyObject* (*)(PyObject*, PyObject*, Keywords...)>(
      reinterpret_cast<void (*)()>(hook.function));
  PythonArguments arguments{self, {&given, given == nullptr ? 0U : 1U}, nullptr, keywords...};
  if ((hook.original->ml_flags & METH_VARARGS) != 0) {
    arguments.positional = {PySequence_Fast_ITEMS(given), static_cast<size_t>(Py_SIZE(given))};
  }
  return RunHooked(hook, arguments, [&] { return original(self, given, keywords...); });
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
  Py_INCREF(descriptor);
  methods.push_back({hook, descriptor, original, *original, original->ml_meth});
  methods.back().replacement.ml_meth =
      (original->ml_flags & METH_KEYWORDS) != 0
          ? TrampolineAt<PyObject*, PyObject*, PyObject*>(index, kAll)
          : TrampolineAt<PyObject*, PyObject*>(index, kAll);
  return true;
}

PyObject* VectorTrampoline(PyObject* self, PyObject* const* args, Py_ssize_t count,
                           PyObject* names) {
  const VectorHook hook = TheHooks().vectors.find(self)->second;
  const auto original =
      reinterpret_cast<decltype(&VectorTrampoline)>(reinterpret_cast<void (*)()>(hook.function));
  return RunHooked(hook, {.positional = {args, args + count}, .names = names},
                   [&] { return original(self, args, count, names); });
}

bool AddVectorHook(const Hook& hook) {
  PyObject* self = PyCFunction_GET_SELF(hook.callable);
  const bool added =
      self != nullptr && !PyModule_Check(self) &&
      TheHooks()
          .vectors.emplace(self, VectorHook{hook, PyCFunction_GET_FUNCTION(hook.callable)})
          .second;
  if (added) Py_INCREF(hook.callable);
  return added;
}

PyObject* GetItemTrampoline(PyObject* self, PyObject* key) {
  const Hooks& hooks = TheHooks();
  return RunHooked(hooks.get_item, {self, {&key, 1}},
                   [&] { return hooks.original_indexing.mp_subscript(self, key); });
}

int SetItemTrampoline(PyObject* self, PyObject* key, PyObject* value) {
  const Hooks& hooks = TheHooks();
  const std::array arguments = {key, value};
  PyObject* done =
      RunHooked(hooks.set_item, {self, {arguments.data(), value == nullptr ? 1U : 2U}}, [&] {
        return hooks.original_indexing.mp_ass_subscript(self, key, value) == 0 ? Py_None : nullptr;
      });
  return done == nullptr ? -1 : 0;
}

vectorcallfunc& Entry(PyObject* callable) {
  return PyFunction_Check(callable) ? reinterpret_cast<PyFunctionObject*>(callable)->vectorcall
                                    : reinterpret_cast<PyCFunctionObject*>(callable)->vectorcall;
}

void SetEntry(PyObject* callable, vectorcallfunc entry) {
#if PY_VERSION_HEX >= 0x030C0000
  if (PyFunction_Check(callable)) {
    // This also tells the interpreter to stop inlining the function.
    return PyFunction_SetVectorcall(reinterpret_cast<PyFunctionObject*>(callable), entry);
  }
#endif
  Entry(callable) = entry;
}

void Switch(bool on) {
  Hooks& hooks = TheHooks();
  hooks.installed = on;
  hooks.any_listeners = false;
  for (const auto& [callable, hook] : hooks.functions) {
    hooks.any_listeners = hooks.any_listeners || hook.HasListeners();
    const bool hooked = (on && hook.captured) || hook.HasListeners();
    SetEntry(callable, hooked ? FunctionTrampoline : hook.original);
  }
  HonourEntries(on || hooks.any_listeners);
  for (MethodHook& hook : hooks.methods) {
    // A class method is often bound once and for all, as in `swiglu = Swiglu.apply`.
    if (Py_IS_TYPE(hook.descriptor, &PyClassMethodDescr_Type)) {
      hook.original->ml_meth = on ? hook.replacement.ml_meth : hook.function;
    } else {
      hook.descriptor->d_method = on ? &hook.replacement : hook.original;
    }
  }
  for (const auto& [self, hook] : hooks.vectors) {
    reinterpret_cast<PyCFunctionObject*>(hook.callable)->m_ml->ml_meth =
        on ? reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(VectorTrampoline))
           : hook.function;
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

// Makes one that does nothing, if there is none. The reference holds until the next is made.
FunctionHook& HookOfFunction(PyObject* callable) {
  const auto [entry, made] =
      TheHooks().functions.emplace(callable, FunctionHook{{.callable = callable}, Entry(callable)});
  if (made) Py_INCREF(callable);
  return entry->second;
}

}  // namespace

bool AddHook(PyObject* callable, HookKind kind, std::string_view name, PyObject* watcher) {
  const Hook hook{kind, Session::Get().Intern(name), callable, Py_XNewRef(watcher)};
  bool added = false;
  if (Py_IS_TYPE(callable, &PyMethodDescr_Type) || Py_IS_TYPE(callable, &PyClassMethodDescr_Type)) {
    added = AddMethodHook(reinterpret_cast<PyMethodDescrObject*>(callable), hook);
  } else if (kind == HookKind::kWatched && PyCFunction_Check(callable) &&
             PyCFunction_GET_FLAGS(callable) == (METH_FASTCALL | METH_KEYWORDS)) {
    added = AddVectorHook(hook);
  } else if (PyFunction_Check(callable) ||
             // The interpreter calls other kinds of builtin directly, once they are warm.
             (PyCFunction_Check(callable) &&
              (PyCFunction_GET_FLAGS(callable) & METH_VARARGS) != 0)) {
    FunctionHook& function = HookOfFunction(callable);
    added = !std::exchange(function.captured, true);
    if (added) static_cast<Hook&>(function) = hook;
  }
  if (added && TheHooks().installed) Switch(true);
  return added;
}

bool AddListener(PyObject* function, PyObject* listener) {
  if (!PyFunction_Check(function)) return false;
  FunctionHook& hook = HookOfFunction(function);
  if (hook.listeners == nullptr) hook.listeners = py::list().release().ptr();
  py::reinterpret_borrow<py::list>(hook.listeners).append(listener);
  SetEntry(function, FunctionTrampoline);
  HonourEntries(TheHooks().any_listeners = true);
  return true;
}

void RemoveListener(PyObject* function, PyObject* listener) {
  py::handle(TheHooks().functions.at(function).listeners).attr("remove")(py::handle(listener));
  Switch(TheHooks().installed);
}

void AddIndexingHooks(PyTypeObject* type) {
  Hooks& hooks = TheHooks();
  PyTypeObject* base = type;
  while (base->tp_base != &PyBaseObject_Type) base = base->tp_base;
  hooks.original_indexing = *base->tp_as_mapping;
  hooks.get_item.name = Session::Get().Intern("Tensor.__getitem__");
  hooks.set_item.name = Session::Get().Intern("Tensor.__setitem__");
  hooks.set_item.callable = PyDict_GetItemString(base->tp_dict, "__setitem__");
  hooks.indexed.push_back(type->tp_as_mapping);
  Py_INCREF(type);
}

void InstallHooks() { Switch(true); }

void RemoveHooks() { Switch(false); }

}  // namespace probe::capture
