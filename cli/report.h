// The default report of `probe results`, which fits a screen.
#pragma once

#include <string>

#include "probe/v1/query.pb.h"

namespace probe {

void PrintReport(const std::string& run, const v1::GetSummaryResponse& summary);

// How many calls were checked, skipped and lost.
std::string CoverageText(const v1::GetSummaryResponse& summary);

// What the counts leave out, a line each: calls that a budget passed over, gaps, and ranks that are
// absent, busy or cut off.
std::vector<std::string> Caveats(const v1::GetSummaryResponse& summary);

}  // namespace probe
