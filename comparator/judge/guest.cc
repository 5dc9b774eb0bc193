#include "comparator/judge/guest.h"

#include <future>

#include <ATen/ThreadLocalState.h>
#include <ATen/record_function.h>

namespace probe {
namespace {

thread_local int guests = 0;

const at::ThreadLocalState& StateOfNewThread() {
  static const auto* const state =
      std::async(std::launch::async, [] { return new at::ThreadLocalState; }).get();
  return *state;
}

class Silence : public c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

struct Guest::Guards {
  const at::ThreadLocalStateGuard fresh{StateOfNewThread()};
  const at::DisableRecordFunctionGuard unobserved;
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet{&silence};
};

Guest::Guest() : guards_(std::make_unique<Guards>()) { ++guests; }

Guest::~Guest() { --guests; }

bool Guest::Present() { return guests > 0; }

}  // namespace probe
