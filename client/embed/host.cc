// A trainer in C++ has no APIs or modules to watch, no GIL and no tensor subclasses.

#include "client/capture/host.h"

namespace probe::capture {

void WatchHostCalls(bool) {}

void RunAside(c10::function_ref<void()> work) { work(); }

// The Debugger's methods wait for a SIGTERM that is being held back.
void PauseHostSoon() {}

void FreezeHost() {}

at::Tensor WrappedBy(const at::Tensor&) { return {}; }

std::optional<uint32_t> ShardingOfDTensor(const at::Tensor&) { return std::nullopt; }

std::optional<uint32_t> WhyDTensorCallIsNotPlain(const std::string&, const at::Tensor&) {
  return std::nullopt;
}

std::vector<uint64_t> RanksOfGroup(const std::string&) { return {}; }

}  // namespace probe::capture
