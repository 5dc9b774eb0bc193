// What capture needs of the language that the job is written in. python_host.cc is this for Python,
// and client/embed/host.cc for a trainer in C++.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

namespace probe::capture {

// Begins or ends the watch on APIs and modules.
void WatchHostCalls(bool on);

// Runs work that may block, and lets the job's other threads go on meanwhile.
void RunAside(c10::function_ref<void()> work);

// Has the job's main thread call AwaitSigterm as soon as it can. A signal handler may call this.
void PauseHostSoon();

// Stops the job's other threads for good, as far as the language allows. It may never return.
void FreezeHost();

// The tensor that a subclass only wraps; undefined if there is none. Takes the GIL.
at::Tensor WrappedBy(const at::Tensor& subclass);

// For a DTensor, the interned text of its v1::Sharding, or 0 if that is not known. Nothing for any
// other subclass. Takes the GIL.
std::optional<uint32_t> ShardingOfDTensor(const at::Tensor& subclass);

// For a call of the operator `name` on that subclass: the interned reason why it is not meant to
// equal the plain operator, or 0. Nothing unless it is a DTensor that several ranks hold. Takes the
// GIL.
std::optional<uint32_t> WhyDTensorCallIsNotPlain(const std::string& name,
                                                 const at::Tensor& subclass);

// The global ranks of the process group of this name; none if it is unknown. Takes the GIL.
std::vector<uint64_t> RanksOfGroup(const std::string& name);

}  // namespace probe::capture
