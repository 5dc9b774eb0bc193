// The answer of a store check, which both `probe` and probe-server give.
#pragma once

#include "probe/v1/admin.pb.h"

namespace probe {

// Prints a line for each kind of damage, and then the totals; with `json`, those go to standard
// error.
void PrintStoreReport(const v1::CheckStoreResponse& report, bool json);

}  // namespace probe
