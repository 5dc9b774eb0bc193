// Saves a failing call's tensors for torch.load, under msprobe's names.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "comparator/judge/examination.h"

namespace probe {

// Writes <prefix>.input.<i>.pt, and <prefix>.output.<side>.<i>.pt for the sides device, bench and
// reference. Refuses when the disk is nearly full, since the store may be on it too.
// With no `examination` there is only the device's side.
absl::Status SaveErrorData(const Recording& recording, const Examination* examination,
                           const std::string& prefix);

}  // namespace probe
