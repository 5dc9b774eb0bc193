#include "client/capture/scope.h"

#include <mutex>
#include <utility>
#include <vector>

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>

#include "client/capture/session.h"

namespace probe::capture {
namespace {

// The origins of recent autograd nodes. A newer node takes the slot of a much older one, so that
// the table needs no word of when a graph is freed.
class Origins {
 public:
  void Note(uint64_t thread, uint64_t first, uint64_t end, const Site& site) {
    const std::lock_guard lock(mutex_);
    for (uint64_t node = end - std::min(end - first, kSlots); node < end; ++node) {
      At(thread, node) = {thread, node, site};
    }
  }

  Site Find(uint64_t thread, uint64_t node) {
    const std::lock_guard lock(mutex_);
    const Slot& slot = At(thread, node);
    return slot.thread == thread && slot.node == node ? slot.site : Site{};
  }

 private:
  static constexpr uint64_t kSlots = uint64_t{1} << 18;
  struct Slot {
    uint64_t thread = 0;
    uint64_t node = 0;
    Site site;
  };
  Slot& At(uint64_t thread, uint64_t node) { return slots_[(node + thread * 100'003) % kSlots]; }

  std::mutex mutex_;
  std::vector<Slot> slots_ = std::vector<Slot>(kSlots);
};

Origins& TheOrigins() {
  static auto* const origins = new Origins;
  return *origins;
}

struct Thread {
  Scope scope;
  uint64_t epoch = 0;
  uint64_t next_node = 0;
  bool inside_kernel = false;
};

thread_local Thread thread;

}  // namespace

Phase Scope::phase(bool operands_require_grad) const {
  const bool grad = c10::GradMode::is_enabled();
  // Every kind of checkpointing turns gradients back on inside a node.
  if (in_backward) {
    return in_module || (grad && !backward_has_grad) ? Phase::kRecompute : Phase::kBackward;
  }
  // An optimizer may be handed a closure that runs the model.
  const bool closure = in_module || (grad && operands_require_grad);
  return in_optimizer && !closure ? Phase::kOptimizer : Phase::kForward;
}

const Scope& CurrentScope() { return thread.scope; }

Scope ExchangeScope(const Scope& scope) {
  Thread& self = thread;
  if (Session::Capturing()) {
    const uint64_t end = at::sequence_number::peek();
    const uint64_t epoch = Session::Get().epoch();
    const uint64_t first = std::exchange(self.next_node, end);
    if (std::exchange(self.epoch, epoch) == epoch && first < end) {
      Site origin = self.scope.site;
      origin.turn = Session::Get().turn();
      TheOrigins().Note(at::RecordFunction::currentThreadId(), first, end, origin);
    }
  }
  return std::exchange(self.scope, scope);
}

Site OriginOf(uint64_t thread_id, uint64_t sequence) {
  return TheOrigins().Find(thread_id, sequence);
}

bool& InsideKernel() { return thread.inside_kernel; }

}  // namespace probe::capture
