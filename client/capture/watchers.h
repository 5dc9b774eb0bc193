// Lets the Python package stand around a call of the job's, and record it as a region. Everything
// here needs the GIL.
#pragma once

#include <pybind11/pybind11.h>

#include "client/capture/python_calls.h"

namespace probe::capture {

// Calls `watcher(run, *args, **kwargs)`, where `run()` makes the original call and `run(False)`
// makes it unobserved. Neither capture nor Dynamo sees the watcher's own work.
//
// Whatever the watcher does, the original is called once, and the job gets its result or its
// exception. An exception of the watcher's own is counted as a gap.
PyObject* RunWatched(PyObject* watcher, const PythonArguments& arguments, Original original);

// Adds Region, Place and what goes with them to probe._capture.
void BindRegions(pybind11::module_& module);

}  // namespace probe::capture
