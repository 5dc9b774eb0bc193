// The words for a kind of failure, as the job's log, the server's log and the webhook give them.
#pragma once

#include <string>

#include "probe/v1/verdict.pb.h"

namespace probe {

// One line with no value of any tensor, such as "aten::mm failed in step 40 on rank 1 (reduced
// precision), in the forward pass of Module.head.Linear.forward.0 at train.py:31. It last passed in
// step 39."
std::string FailureText(const v1::Failure& failure);

// Whether the two are of one operator and one cause.
inline bool IsSameKind(const v1::Failure& a, const v1::Failure& b) {
  return a.op() == b.op() && a.cause() == b.cause();
}

}  // namespace probe
