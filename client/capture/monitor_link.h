// The binding through which the monitor's readings reach a client of the transport.
#pragma once

#include <pybind11/pybind11.h>

#include "client/transport/probe_monitor.h"

namespace probe::capture {

// Adds the class Link, which probe/_capture.pyi describes. `job_client` is where the client
// of the job's session is kept; it is null until there is one.
void BindMonitorLink(pybind11::module_& module, probe_client*& job_client);

}  // namespace probe::capture
