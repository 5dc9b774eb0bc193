// Tells one launch of a training program from another, so that their calls are kept apart.
#pragma once

#include <string_view>

#include "probe/v1/record.pb.h"

namespace probe {

// The launch that the variable PROBE_JOB names, or else the one that `unique` does. `unique` is a
// text that all ranks of this launch have and no other launch has. If it is empty too, the key is
// made of the launcher's variables, and may repeat.
v1::Launch DescribeLaunch(std::string_view unique);

}  // namespace probe
