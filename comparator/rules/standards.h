// msprobe's two-way and three-way rules, corrected. docs/standards.md states them.
#pragma once

#include <optional>

#include "probe/v1/verdict.pb.h"

namespace probe {

// The three-way standard that msprobe gives a resolved call's floating outputs.
v1::Standard StandardFor(const v1::Call& call);

// Applies both rules to one output. `peer` is the bench's metrics, if it ran the call. For a type
// that is not floating, only `error_rate` need be set.
v1::StandardCheck ApplyStandards(v1::DType dtype, v1::Standard standard,
                                 const v1::StandardMetrics& device,
                                 const std::optional<v1::StandardMetrics>& peer);

}  // namespace probe
