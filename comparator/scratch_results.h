// Results of operators that two sound kernels need not agree on.
#pragma once

#include "probe/v1/record.pb.h"

namespace probe {

// Whether the result at that position is scratch space, was not asked for, or is not unique.
bool IsScratchResult(const v1::Call& call, int result);

}  // namespace probe
