// What happens around a hooked Python call: its scope, and its record. Everything here needs the
// GIL.
#pragma once

#include <cstdint>

#include <Python.h>
#include <c10/util/FunctionRef.h>
#include <pybind11/pybind11.h>

#include "client/capture/python_objects.h"
#include "client/capture/scope.h"

namespace probe::capture {

enum class HookKind {
  kApi,               // One of torch's APIs that msprobe records.
  kUnlistedApi,       // Another of torch's, which only gives its name to its operators.
  kVendorApi,         // A backend's own, which msprobe records.
  kCollective,        // One of torch.distributed's.
  kRegisteredApi,     // The user's, which is judged whole.
  kOperatorObject,    // The __call__ of torch.ops' objects; the API is named after the object.
  kModule,            // Module.__call__.
  kOptimizer,         // Part of the optimizer's phase.
  kClipping,          // Likewise.
  kOptimizerStep,     // An optimizer's `step`, whose state gets names.
  kPlace,             // Only gives the calls inside it a source line.
  kUnseen,            // Runs kernels without the dispatcher.
  kWatched,           // A watcher in Python stands around the call; see watchers.h.
  kWatchedInKernels,  // Likewise, and also inside the kernel of a custom operator.
  kCompiler,          // What runs inside it is not the job's computation.
};

struct Hook {
  HookKind kind = HookKind::kApi;
  uint32_t name = 0;             // Of an API.
  PyObject* callable = nullptr;  // Borrowed. Calls the API again, with `self` as first argument.
  PyObject* watcher = nullptr;
};

// Calls the original, and returns its result: null if it raised.
using Original = c10::function_ref<PyObject*()>;

// Calls `original` once, and returns what it does. Throws nothing of its own.
PyObject* RunHooked(const Hook& hook, const PythonArguments& arguments, Original original);

// Calls `function` as if it had that hook. Throws what it raises.
pybind11::object CallHooked(const Hook& hook, const pybind11::function& function,
                            const pybind11::tuple& args, const pybind11::dict& kwargs);

// The thread's scope, with the present line of Python as its site.
Scope ScopeHere();

// Whether a call made now is one that the user's program makes, to be counted and recorded.
bool Observing();

// Records what the job passed to save(), or its gradient. Without an index it takes the name's
// next, which it returns.
uint32_t RecordSaved(PyObject* name, std::optional<uint32_t> index, PyObject* value, bool gradient);

}  // namespace probe::capture
