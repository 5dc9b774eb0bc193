// Keeps the mean that a thread has just taken of plain tensors. If the job then marks it as a
// DTensor that is Partial("avg"), it claims to have the mean of the whole tensors, and the call is
// recorded once more as a call on those. probe/_local_means.py decides that.
#pragma once

#include <functional>
#include <string>

#include "client/capture/operator_info.h"

namespace probe::capture {

// Means are kept only while this is on. Turning it off lets go of this thread's.
void FollowLocalMeans(bool on);

// For every operator that computes values, before and after its kernel. A mean is kept until the
// next mean or the backward pass, for which autograd would keep its inputs anyway.
void BeforeLocalOperator(const OperatorInfo& info, c10::ArrayRef<const c10::IValue> arguments);
void AfterLocalOperator(c10::ArrayRef<c10::IValue> results);

// Gives the DTensor of which `part` is this rank's part, or `part` itself, or an undefined tensor
// if the call is not to be recorded. `role` is an argument's name, or "output 0" and so on.
using WholeOf = std::function<at::Tensor(const at::Tensor& part, const std::string& role)>;

// Does nothing unless `mean` is the result of the mean that is kept. Throws what `whole_of` throws.
void RecordMeanOfWholes(const at::Tensor& mean, const WholeOf& whole_of);

}  // namespace probe::capture
