// Says how the two sides of a row differ.
#pragma once

#include <string>

#include "comparator/analysis/compare/pairing.h"
#include "comparator/analysis/compare/rounding.h"

namespace probe::compare {

// "input.4 is 0.001, against 1e-05 in the reference".
std::string Against(const LeafPair& row);
// "output.0 differs by 0.0003 (relative), where rounding allows 1e-06".
std::string Differs(const LeafPair& row, const Judgement& judged);

// The same, without its subject.
std::string HowItDiffers(const Difference& difference, const Judgement& judged);

}  // namespace probe::compare
