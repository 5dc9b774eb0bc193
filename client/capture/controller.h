// Turns capture on and off, as the job, the config, the budget and the server's orders say.
// Under Python everything here needs the GIL, and some of it lets go of the GIL for a while.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "client/transport/probe_local.h"

namespace probe::capture {

// Capture is on only from call `first` of `model` until the one after call `last`.
struct TokenRange {
  const void* model = nullptr;  // The caller keeps it alive until StopCapture.
  uint64_t first = 0;
  uint64_t last = 0;
};

void SetRank(uint32_t rank);

// Whether the present step is to be captured. The answer holds for the whole step.
bool StepIsCaptured();

// Whether the present step is under a budget, which may have left it unwatched.
bool StepIsUnderBudget();

// Turns capture on, if the step is to be captured.
void StartCapture(const std::optional<TokenRange>& tokens);
void StopCapture();

// Submits the records that a backward pass has left open.
void EndStep();
// Moves to a step. Capture stays on if that step is captured too. Between the job's start and stop
// it also comes back on, where a budget or an order had turned it off.
void SetStep(uint64_t step);

// Until EndCheck, captures every operator whole, and gives each to `receiver` on a thread of the
// job, as soon as its tensors are on the host. `prepare` declares the hooks, if none are yet.
// Throws std::runtime_error between the job's StartCapture and StopCapture. The job's session is
// left as it was, and nothing else here may be called in the meantime.
void BeginCheck(const probe_receiver& receiver, bool reruns, const std::function<void()>& prepare);
void EndCheck();

// Whether it is on, or would be but for the token range.
bool CaptureIsOn();
// Whether capture is on but for the token range.
bool AwaitingToken();
// For each call of a module.
void CountToken(const void* module);

}  // namespace probe::capture
