// A verdict's words, as every report gives them.
#pragma once

#include <string>

#include "probe/v1/verdict.pb.h"

namespace probe {

// "lost write".
std::string Spaced(std::string word);

// "lost write: it is as it was before the call".
std::string CauseText(const v1::Verdict& verdict);

// Says in which stage of torch.compile a fault entered. Empty for a verdict of any other code.
std::string StageText(const v1::Verdict& verdict);

// The module that a finding is in. `of_call` is as ModuleName gives it. A finding in compiled code
// names a module within that one.
std::string ModuleOfFinding(std::string_view of_call, const v1::Verdict& verdict);

}  // namespace probe
