// What probe.monitor uses of probe._capture. None of it needs a debugger.
#pragma once

#include <pybind11/pybind11.h>

namespace probe::capture {

void BindMonitor(pybind11::module_& module);

}  // namespace probe::capture
