// A link is Python's handle on one client of the transport, which carries calls or readings.
#pragma once

#include <pybind11/pybind11.h>

#include "client/transport/probe_monitor.h"

namespace probe::capture {

// Adds the class Link, which probe/_capture.pyi describes. `job_client` is where the client
// of the job's session is kept; it is null until there is one.
void BindLink(pybind11::module_& module, probe_client*& job_client);

}  // namespace probe::capture
