// Names the modules of the user's models as msprobe does. Everything here needs the GIL.
#pragma once

#include <cstdint>
#include <string>

#include <Python.h>

namespace probe::capture {

// Names each module below `root` "<prefix><path>.<Class>", and keeps it alive until ForgetModules.
// The root itself gets no name.
void NameModules(PyObject* root, const std::string& prefix);

// The interned name of `module`, or 0. If no model was named, a module that is called from outside
// any other is taken as one.
uint32_t ModuleName(PyObject* module, bool outermost);

void ForgetModules();

}  // namespace probe::capture
