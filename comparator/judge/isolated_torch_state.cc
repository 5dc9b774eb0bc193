#include "comparator/judge/isolated_torch_state.h"

#include <future>

#include <ATen/ThreadLocalState.h>
#include <ATen/record_function.h>

namespace probe {
namespace {

thread_local int isolations = 0;

const at::ThreadLocalState& StateOfNewThread() {
  static const auto* const state =
      std::async(std::launch::async, [] { return new at::ThreadLocalState; }).get();
  return *state;
}

class Silence : public c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

struct IsolatedTorchState::Guards {
  const at::ThreadLocalStateGuard fresh{StateOfNewThread()};
  const at::DisableRecordFunctionGuard unobserved;
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet{&silence};
};

IsolatedTorchState::IsolatedTorchState() : guards_(std::make_unique<Guards>()) { ++isolations; }

IsolatedTorchState::~IsolatedTorchState() { --isolations; }

bool IsolatedTorchState::Present() { return isolations > 0; }

}  // namespace probe
