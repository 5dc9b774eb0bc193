// Says which job of a run a command has looked at, and what the run's other jobs should warn of.
#pragma once

#include <string>

#include "cli/runs/subject.h"

namespace probe {

// Notes on the job that `run` means, and on its run's other jobs. If `run` means the latest job,
// and a later one has left its calls in a spool that this host can read, that is a gap.
absl::StatusOr<v1::Completeness> JobFacts(const Connection& server, const std::string& run);

// Adds those of both sides of a comparison to its summary.
absl::Status AddJobFacts(const Subject& tested, const Subject& reference,
                         v1::CompareSummary& summary);

}  // namespace probe
