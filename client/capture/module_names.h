// Names the modules of the user's models as msprobe does. Everything here needs the GIL.
#pragma once

#include <cstdint>
#include <string>

#include <Python.h>

namespace probe::capture {

struct NamedModule {
  uint32_t name = 0;    // 0: it has none.
  bool plain = false;   // It is neither a script nor FSDP's wrapper, which get no records.
  bool dumped = false;  // module_dump has asked for its records.
};

// Names each module below `root` "<prefix><path>.<Class>", until ForgetModules.
// The root itself gets no name. Parameters and buffers get theirs too, as in tensor_names.h.
void NameModules(PyObject* root, const std::string& prefix);

// If no model was named, a module that is called from outside any other is taken as one.
NamedModule FindModule(PyObject* module, bool outermost);

// Until the end, `module` is named "<name>.<Class>" and is recorded at any level. Does nothing for
// a module that has its records anyway.
void BeginModuleDump(PyObject* module, const std::string& name);
void EndModuleDump();
bool DumpingModule();

// Also ends module dumps.
void ForgetModules();

}  // namespace probe::capture
