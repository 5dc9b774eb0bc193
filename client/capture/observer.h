// Watches the dispatcher, on every thread, through RecordFunction.
#pragma once

namespace probe::capture {

// While attached, each call that reaches a backend kernel is recorded. Detached, it costs nothing.
// Call these two from one thread at a time.
void AttachObserver();
void DetachObserver();

// Says that kernels are about to run without the dispatcher. The second also counts them as a gap.
void NoteUnseenKernel();
void CountUnseenKernel();

}  // namespace probe::capture
