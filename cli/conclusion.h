// How a command ends: it says which job it looked at and what it did not see, and takes its exit
// status from that.
#pragma once

#include <cstdint>
#include <string>

#include "cli/connection.h"
#include "cli/output.h"

namespace probe {

// Notes on the job that `run` means, and on its run's other jobs. If `run` means the latest job,
// and a later one has left its calls in a spool that this host can read, that is a gap.
absl::StatusOr<v1::Completeness> JobFacts(const Connection& server, const std::string& run);

// For `problems` that kept parts of a dump from being read. Each has had its own line.
void AddUnreadable(uint64_t problems, v1::Completeness& completeness);

// Prints the gaps and the notes, and returns the exit status. With `aside` they go to standard
// error, for when standard output is a list.
Exit Conclude(bool found, const v1::Completeness& completeness, bool aside);

}  // namespace probe
