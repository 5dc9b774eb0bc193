// Lets probe hear of SIGTERM and SIGINT, and leaves the job's own handling of them as it was.
//
// probe's handler stands in front of the job's. A SIGINT is noted and passed on at once. A SIGTERM
// is held back while a thread of probe's saves what was captured, and is then passed on: to the
// job's handler, or to the default action, which ends the process. A signal that the job ignores
// is left alone, and a forked child passes both signals straight on.
#pragma once

namespace probe::capture {

// Runs on probe's own thread, and must return within a bounded time. `fatal` says that the process
// will die of the signal afterwards; otherwise the job has a handler, and may well go on.
using BeforeSigterm = void (*)(bool fatal);

// Begins to listen, or with null ends it. Any thread may call it.
void ListenForSignals(BeforeSigterm before);

// Puts probe's handlers back in front, if it is listening and the job has installed its own since.
void RenewSignalHandlers();

// Blocks while a SIGTERM is being held back. The job's threads call it where they hold none of
// probe's locks, so that the job gets no further than it would have without probe.
void AwaitSigterm();

// While this is set for a thread, AwaitSigterm does not block it, because it is in the middle of
// something that the saving waits for. Returns the earlier setting.
bool ForbidPause(bool forbidden);

}  // namespace probe::capture
