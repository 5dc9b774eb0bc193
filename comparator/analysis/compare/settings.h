// What two runs were set up with, where that differs.
#pragma once

#include "comparator/analysis/compare/pairing.h"

namespace probe::compare {

// Each adds the settings that differ and that `summary` does not list yet.

void CompareEnvironments(const v1::Environment& tested, const v1::Environment& reference,
                         v1::CompareSummary& summary);
// The dtypes of a call that both runs make, and its precision flags if both have them.
void ComparePrecision(const CallPair& pair, v1::CompareSummary& summary);

}  // namespace probe::compare
