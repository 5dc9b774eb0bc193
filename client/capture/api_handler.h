// Hands the API calls that task free_benchmark selects to Python, which runs them again. Everything
// here needs the GIL.
#pragma once

#include <Python.h>

#include "client/capture/python_calls.h"
#include "client/capture/scope.h"

namespace probe::capture {

// `handler(name, index, function, args, kwargs)` is to call the function once and return what it
// does. Nothing that it runs is observed. It is kept for good.
void SetApiHandler(PyObject* handler);

// Whether the handler wants the call of `hook` at `site`.
bool IsHandled(const Hook& hook, const Site& site);

// Returns the handler's result: null if it raised.
PyObject* RunHandler(const Hook& hook, const Site& site, const PythonArguments& arguments) noexcept;

}  // namespace probe::capture
