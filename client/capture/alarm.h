// Decides which non-finite values are news. Thread-safe.
#pragma once

#include "client/transport/probe_transport.h"

namespace probe::capture {

// Raises the sampler's alarm if the call made a NaN or an infinity out of finite values, or is the
// first in some steps to carry a NaN. What happens at every step, as in a mask, raises it once.
void WatchForNonFinite(const probe_call& call);

}  // namespace probe::capture
