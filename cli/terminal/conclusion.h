// Ends a command: prints what its answer did not see, and derives the exit status from that.
#pragma once

#include <cstdint>

#include "cli/terminal/output.h"

namespace probe {

// For `problems` that kept parts of a dump from being read. Each has had its own line.
void AddUnreadable(uint64_t problems, v1::Completeness& completeness);

// Prints the gaps and the notes, and returns the exit status. With `aside` they go to standard
// error, for when standard output is a list.
Exit Conclude(bool found, const v1::Completeness& completeness, bool aside);

}  // namespace probe
