// A verdict's words, as every report gives them.
#pragma once

#include <string>

#include "probe/v1/verdict.pb.h"

namespace probe {

// "lost write".
std::string Spaced(std::string word);

// "lost write: it is as it was before the call".
std::string CauseText(const v1::Verdict& verdict);

}  // namespace probe
