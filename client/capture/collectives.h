// Follows calls that talk to other ranks, and finish after they return. It never waits for one.
// Thread-safe.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <ATen/core/ivalue.h>

#include "client/capture/record.h"

namespace probe::capture {

struct OperatorInfo;

// One call of a c10d operator.
class Transfer;
using Transfers = std::vector<std::shared_ptr<Transfer>>;

// Numbers the call, whether or not it is recorded. Null if it names no process group, or goes
// into a device graph.
std::shared_ptr<Transfer> BeginTransfer(const OperatorInfo& info,
                                        c10::ArrayRef<const c10::IValue> arguments) noexcept;
// For a call that has returned. From now on it is watched until it completes. One that receives
// nothing, such as a send, is complete at once.
void LaunchTransfer(const std::shared_ptr<Transfer>& transfer,
                    c10::ArrayRef<c10::IValue> results) noexcept;

// Whether the call sends what is in the tensors that it receives into, as an all-reduce and the
// root of a broadcast do, and no earlier transfer is still writing there.
bool SendsItsBuffers(const Transfer& transfer);

// While it is set, the thread's transfers are added to the list, which is an API's.
Transfers*& CollectedTransfers();

// Adds the record's results, and finishes it, once all the transfers have completed.
void FinishWhenComplete(Record::Pointer record, Transfers transfers,
                        std::function<void(Record&)> add_results) noexcept;

// Must be called before each kernel, with its arguments: the job may be about to overwrite what a
// transfer has brought.
void PollTransfers(c10::ArrayRef<const c10::IValue> arguments) noexcept;
// For when kernels will no longer be seen. What is incomplete is recorded without results.
void GiveUpTransfers() noexcept;

// Whether a transfer may be writing to the tensor's storage.
bool IsBeingReceived(const at::Tensor& tensor);

// "RedOpType.SUM", or null if `value` is no ReduceOp.
const char* ReductionName(const c10::IValue& value);

}  // namespace probe::capture
