// The answer of a store check, which both `probe` and probe-server give.
#pragma once

#include <string>

#include "probe/v1/admin.pb.h"

namespace probe {

// One line of a report, such as `run "a": its id does not lead to its name (and 2 more)`.
std::string DamageText(const v1::CheckStoreResponse::Damage& damage);

// Prints a line for each kind of damage, and then the totals; with `json`, those go to standard
// error.
void PrintStoreReport(const v1::CheckStoreResponse& report, bool json);

}  // namespace probe
