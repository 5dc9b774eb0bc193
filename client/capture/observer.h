// Watches the dispatcher, on every thread, through RecordFunction.
#pragma once

#include "client/capture/operator_info.h"

namespace probe::capture {

// While attached, each call that reaches a backend kernel is recorded. Detached, it costs nothing.
// Call these two from one thread at a time.
void AttachObserver();
void DetachObserver();

// The operator whose kernel this thread is inside, unless that is one of ATen's. Such an operator
// may apply a custom autograd function, which is then inside its kernel too.
const OperatorInfo* RunningCustomOperator();

// Says that kernels are about to run without the dispatcher. The second also counts them as a gap.
void NoteUnseenKernel();
void CountUnseenKernel();

}  // namespace probe::capture
