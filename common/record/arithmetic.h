// How much a call computes.
#pragma once

#include "probe/v1/record.pb.h"

namespace probe {

// An estimate of its arithmetic operations, from its shapes: two for each term of a product, and
// else one for each element of its largest tensor. A view, an allocation and a collective have
// none. A compiled graph has one for each element that its generated kernels write, since the
// dispatcher calls inside it count for themselves. Of the call's names, only the operator's needs
// its text.
double ArithmeticOf(const v1::Call& call);

}  // namespace probe
