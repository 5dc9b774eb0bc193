// Accepts any valid answer where a maximum, a sort or a selection has several.
#pragma once

#include <vector>

#include "comparator/judge/invocation.h"
#include "comparator/judge/traits.h"

namespace probe {

// `actual` and `expected` hold the call's outputs, by slot. Wherever `actual` names another element
// than `expected` does, and one that is just as right, `expected` is changed to agree with it.
void AdoptValidTies(const Recording& recording, const Traits& traits, const Tensors& actual,
                    Tensors& expected);

}  // namespace probe
