// Sees Python calls to torch's functions and modules without replacing any object.
//
// The dispatcher cannot tell `x += y` from `x.add_(y)`, and frameworks compare functions such as
// F.gelu by identity. So a hook changes the C pointer through which an existing callable is
// entered, and puts it back afterwards. Everything here needs the GIL.
#pragma once

#include <cstdint>
#include <string_view>

#include <Python.h>

#include "client/capture/scope.h"

namespace probe::capture {

enum class HookKind {
  kApi,             // An API called `name`.
  kOperatorObject,  // The __call__ of torch.ops' objects; the API is named after the object.
  kModule,          // Module.__call__.
  kOptimizer,       // Part of the optimizer's phase, such as clipping.
  kPlace,           // Only gives the calls inside it a source line.
};

// Prepares a hook on a Python function, a builtin or a method descriptor. Returns false for any
// other object, and for one that is hooked already.
bool AddHook(PyObject* callable, HookKind kind, std::string_view name);

// Prepares hooks on `tensor[key]` and `tensor[key] = value`, for one subclass of TensorBase.
void AddIndexingHooks(PyTypeObject* type);

void InstallHooks();
void RemoveHooks();

// Whether a call made now is one that the user's program makes, to be counted and recorded.
bool Observing();

// The scope of a new call to the API `name`.
Scope ApiScope(uint32_t name);

}  // namespace probe::capture
