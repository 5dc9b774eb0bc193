// Describes a tensor by its dtype, its shape and its statistics, as a dump gives them.
#pragma once

#include <string>

#include "probe/v1/record.pb.h"

namespace probe {

// One line, such as "float32[4, 8], max 1, min -1, mean 0.25, norm 3.5".
std::string SummaryText(const v1::Tensor& tensor);

}  // namespace probe
