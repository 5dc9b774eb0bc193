// Where each thread is in the user's program: which API, module, source line and phase.
#pragma once

#include <cstdint>
#include <utility>

#include "client/capture/filter.h"
#include "client/transport/probe_transport.h"

namespace probe::capture {

// The numbers of v1::Phase.
enum class Phase : int32_t { kForward = 1, kRecompute = 2, kBackward = 3, kOptimizer = 4 };

// What a call inherits from its surroundings, and a backward call from its forward one.
struct Site {
  probe_label api{};
  probe_label module{};
  uint32_t frame = 0;
  Marks marks;
  uint64_t turn = 0;     // For the origin of a node: the session's, when the node was made.
  bool builtin = false;  // `api` is torch's own, so its kernels all go through the dispatcher.
};

// A Python frame that cannot move while a scope lasts, with its id.
struct Anchor {
  const void* frame = nullptr;
  uint32_t id = 0;
};

struct Scope {
  Site site;
  Anchor anchor;
  probe_label outer{};       // At level L2, the operator that is running.
  uint32_t node = 0;         // The running autograd node's name, while `site.api` is its origin's.
  uint64_t node_number = 0;  // The sequence number of the innermost running node.
  uint8_t autocast = 0;      // As it was when the API was entered.
  bool in_api = false;       // Only the outermost API counts.
  bool in_registered = false;  // It is a registered one, which is recorded whole.
  bool in_optimizer = false;
  bool clipping = false;
  bool in_backward = false;
  bool in_checkpoint_node = false;  // That node is the backward of reentrant checkpointing.
  bool backward_has_grad = false;   // The backward pass is itself being differentiated.
  bool in_module = false;           // A module was entered since the optimizer or the node was.

  Phase phase(bool operands_require_grad) const;
};

// The calling thread's scope.
const Scope& CurrentScope();

// Replaces it, and returns the one before, which the caller puts back when it leaves. Autograd
// nodes made since the last change are noted as having been made in the scope that now ends.
Scope ExchangeScope(const Scope& scope);

// Where the autograd node with this thread and sequence number was made; empty if that was not
// seen.
Site OriginOf(uint64_t thread, uint64_t sequence);

// True on a thread that is inside a recorded kernel, or inside probe's own work. Nothing is
// recorded or counted there.
bool& InsideKernel();

// Sets InsideKernel for as long as it lives.
class Unobserved {
 public:
  Unobserved() : before_(std::exchange(InsideKernel(), true)) {}
  ~Unobserved() { InsideKernel() = before_; }
  Unobserved(const Unobserved&) = delete;
  Unobserved& operator=(const Unobserved&) = delete;

 private:
  const bool before_;
};

class ScopeGuard {
 public:
  explicit ScopeGuard(const Scope& scope) : outer_(ExchangeScope(scope)) {}
  ~ScopeGuard() { ExchangeScope(outer_); }
  ScopeGuard(const ScopeGuard&) = delete;
  ScopeGuard& operator=(const ScopeGuard&) = delete;

 private:
  const Scope outer_;
};

}  // namespace probe::capture
