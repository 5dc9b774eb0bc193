// The operators that a run's failures blame, for handler `fix` to replace.
#pragma once

#include <string>
#include <vector>

#include "cli/runs/connection.h"

namespace probe {

struct Suspect {
  std::string op;  // As "fix_ops" takes it.
  uint64_t failed_calls = 0;
  std::string first;  // The earliest of them, by name.
};

// Waits for the run's verdicts. A failure that no reference can mend, such as a collective's, gets
// a note on standard error instead. Each operator comes once, the earliest first.
absl::StatusOr<std::vector<Suspect>> FindSuspects(const Connection& server, const std::string& run);

}  // namespace probe
