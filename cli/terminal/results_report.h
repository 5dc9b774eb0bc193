// The default report of `probe results`, which fits a screen.
#pragma once

#include <string>

#include "probe/v1/query.pb.h"

namespace probe {

// The headline, the findings and the counts. The gaps are for Conclude to print.
void PrintReport(const std::string& run, const v1::GetSummaryResponse& summary);
// Suggests the commands that show the worst finding, if there is one.
void PrintNextSteps(const std::string& run, const v1::GetSummaryResponse& summary);

// "1 operator computed wrong numbers", "no call failed" or "could not tell, because...".
std::string Conclusion(const v1::GetSummaryResponse& summary);

// "3 of 3 calls on rank 0, up to 45 times the allowed error".
std::string ExtentText(const v1::GetSummaryResponse::Finding& finding);

// How many calls were checked, skipped and lost.
std::string CoverageText(const v1::GetSummaryResponse& summary);

}  // namespace probe
