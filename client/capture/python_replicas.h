// Capture's side of probe/_replicas.py, which knows the weights that several ranks must hold alike.
// Everything here needs the GIL.
#pragma once

#include <pybind11/pybind11.h>

namespace probe::capture {

// Gives each parameter of a DistributedDataParallel its sharding as it is now, and a name if it has
// none. Call it as an optimizer begins to step. It may throw what Python raises.
void DeclareReplicas(PyObject* optimizer);

void BindReplicas(pybind11::module_& module);

}  // namespace probe::capture
