// Saves what the process has captured when it gets a SIGTERM. docs/delivery.md states the promise.
// Thread-safe.
#pragma once

#include <functional>

#include "client/transport/probe_transport.h"

namespace probe::capture {

// From now until CloseClient, a SIGTERM waits until the client's calls are sent or spooled, and
// Ctrl-C ends the client's waits. The client must be connected, and must never be destroyed.
void GuardClient(probe_client* client);

// As probe_client_close. Once no client is guarded, signals go straight to the job.
void CloseClient(probe_client* client);

// Submits what the host's language still holds, such as the monitor's readings, and returns whether
// that was all. It is called on a thread of its own, and is not waited for beyond a few seconds.
// With `fatal` the process is about to die; otherwise training may go on.
using HandOver = std::function<bool(bool fatal)>;
void SetHostHandOver(HandOver hand_over);

}  // namespace probe::capture
