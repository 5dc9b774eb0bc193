// What a call's record adds to the verdict of its replay.
#pragma once

#include "probe/v1/verdict.pb.h"

namespace probe {

// Says whose doing the non-finite values in the call's results are, if it was replayed.
void AttributeOverflow(const v1::Call& call, v1::Verdict& verdict);

// Makes the call's alteration the finding, unless the verdict has one that is as bad.
void ReportAlteration(const v1::Call& call, const v1::Policy& policy, v1::Verdict& verdict);

}  // namespace probe
