// Sees Python calls to torch's functions and modules without replacing any object.
//
// The dispatcher cannot tell `x += y` from `x.add_(y)`, and frameworks compare functions such as
// F.gelu by identity. So a hook changes the C pointer through which an existing callable is
// entered, and puts it back afterwards. Everything here needs the GIL.
#pragma once

#include <string_view>

#include <Python.h>

#include "client/capture/python_calls.h"

namespace probe::capture {

// Prepares a hook on a Python function, a builtin or a method descriptor. Returns false for any
// other object, and for one that is hooked already. It is in place at once if the others are.
bool AddHook(PyObject* callable, HookKind kind, std::string_view name, PyObject* watcher = nullptr);

// Tells `listener` of each call of a Python function, whether or not capture is on. Returns false
// for any other object. `listener(function, args, kwargs, caller's frame)` is called first, and
// returns None or a function, which gets the result unless the call raises. What either of them
// raises reaches the caller.
bool AddListener(PyObject* function, PyObject* listener);
// The listener must have been added.
void RemoveListener(PyObject* function, PyObject* listener);

// Prepares hooks on `tensor[key]` and `tensor[key] = value`, for one subclass of TensorBase.
void AddIndexingHooks(PyTypeObject* type);

void InstallHooks();
void RemoveHooks();

}  // namespace probe::capture
