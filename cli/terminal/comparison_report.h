// Prints the findings of a comparison of two runs, as text or as JSON.
#pragma once

#include <string>
#include <vector>

#include "common/completeness/completeness.h"
#include "probe/v1/compare.pb.h"

namespace probe {

// "the weights differ".
std::string Headline(const v1::Divergence& finding);

// The headline of a comparison that has no finding and no gap, such as "No divergence."
std::string AgreementText(const v1::CompareSummary& summary);

// Sentences that say how much was compared, and how large the rounding is.
std::vector<std::string> ComparisonFigures(const v1::CompareSummary& summary);

// With `json`, the findings go to standard output one a line, and the rest to standard error.
Exit ReportComparison(const v1::CompareSummary& summary, bool json);

}  // namespace probe
