// Turns a step of the monitor's into records for the queue.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "client/transport/probe_monitor.h"

namespace probe {

// Visits the step's records, in order: calls of KIND_MONITORING whose `bytes` are a serialized
// v1::Monitoring, each small enough for the smallest queue. Their `sequence` and `op` are unset.
void SplitMonitoring(const probe_monitoring& step, absl::FunctionRef<void(probe_call&)> visit);

}  // namespace probe
