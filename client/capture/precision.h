// Reads torch's precision flags.
#pragma once

#include <cstdint>

#include <c10/core/DeviceType.h>

#include "client/transport/probe_transport.h"

namespace probe::capture {

// The flags that govern kernels on `device`; `autocast` is left 0.
probe_precision PrecisionOn(c10::DeviceType device);

// The dtype of the calling thread's autocast region, or 0.
uint8_t AutocastDType();

}  // namespace probe::capture
