// Results and arguments of operators that two sound kernels need not agree on.
#pragma once

#include "probe/v1/record.pb.h"

namespace probe {

// Whether the result at that position is scratch space, was not asked for, or is not unique.
bool IsScratchResult(const v1::Call& call, int result);

// Whether the tensor at that position is scratch space that the call is lent, and may write
// although its schema does not say so, as a recurrent layer's backward kernel does.
bool IsScratchArgument(const v1::Call& call, uint32_t tensor);

}  // namespace probe
