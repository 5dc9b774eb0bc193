// Runs the user's job on this terminal, and leaves none of its processes behind.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/child_process.h"

namespace probe {

// Returns once the job and all that it has started have ended. The text says what went wrong, such
// as "exited with status 1" or "was interrupted", and is empty if nothing did. `tick` is called
// about once a second meanwhile, and `still_trains` once, before what the job has left is ended.
//
// While this runs, SIGINT, SIGTERM and SIGHUP end the job and not this process. A second one kills
// the job. The children that this process already has are left alone.
absl::StatusOr<std::string> RunJobProcess(const ChildProcess::Options& options,
                                          absl::FunctionRef<void()> tick,
                                          absl::FunctionRef<bool()> still_trains);

}  // namespace probe
