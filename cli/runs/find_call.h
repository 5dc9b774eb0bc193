// Finds the one call of a run that a user means by an id or a name.
#pragma once

#include <string>

#include "cli/runs/connection.h"

namespace probe {

// One call: by its id, or by its name and a filter.
struct CallChoice {
  std::string run;
  std::string call;
  v1::Filter filter;
};
// Of several calls with the name, takes the worst and earliest, and says so.
absl::StatusOr<v1::GetCallResponse> FindCall(const Connection& server, const CallChoice& choice);

}  // namespace probe
