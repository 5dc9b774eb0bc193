// A tensor's statistics in msprobe's terms.
#pragma once

#include "probe/v1/record.pb.h"

namespace probe {

// What a dump folder says of `tensor`: its `reported` if it has one, else what follows from its
// statistics and checksum. NaN and infinities reach Max, Min, Mean and Norm.
v1::Reported Report(const v1::Tensor& tensor);

}  // namespace probe
