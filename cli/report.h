// The default report of `probe results`, which fits a screen.
#pragma once

#include <string>

#include "probe/v1/query.pb.h"

namespace probe {

// `monitored`, here and below, says whether the run has readings. `unchosen` is how many calls the
// run has if the summary's filter chose none of them, and else 0.
void PrintReport(const std::string& run, const v1::GetSummaryResponse& summary, bool monitored,
                 uint64_t unchosen);

// "1 operator computed wrong numbers".
std::string Conclusion(const v1::GetSummaryResponse& summary, uint64_t unchosen = 0);

// "3 of 3 calls on rank 0, up to 45 times the allowed error".
std::string ExtentText(const v1::GetSummaryResponse::Finding& finding);

// How many calls were checked, skipped and lost.
std::string CoverageText(const v1::GetSummaryResponse& summary, uint64_t unchosen = 0);

// What the counts leave out, a line each: calls that a budget passed over, gaps, and ranks that are
// absent, busy or cut off.
std::vector<std::string> Caveats(const v1::GetSummaryResponse& summary, bool monitored);

// Of those, the lines about lost records. A gap does not say of what kind they were, so that is
// told from what else their rank has sent.
std::vector<std::string> LostRecords(const v1::GetSummaryResponse& summary, bool monitored);

}  // namespace probe
