// Describes where a call was made (its rank, step, module and source line), as text and as JSON.
#pragma once

#include <string>

#include "probe/v1/diagnosis.pb.h"

namespace probe {

// "Torch.log.0.forward/log.0 (aten::log), rank 2, step 0, forward".
std::string PlaceText(const v1::CallPlace& place);
// Its module and its source line, as far as it has them.
std::string WhereText(const v1::CallPlace& place);

}  // namespace probe
