// Cuts a call on lists of tensors into smaller ones, so that replaying it needs bounded memory.
#pragma once

#include <vector>

#include "probe/v1/record.pb.h"

namespace probe {

struct CallPart {
  v1::Call call;
  int first_item = 0;  // The index in the whole call of this part's first list items.
};

// Empty unless `call` is a foreach or fused optimizer call, whose items are independent, and large.
std::vector<CallPart> SplitLargeCall(const v1::Call& call);

}  // namespace probe
