// Where each thread is in the user's program: which API, module, source line and phase.
#pragma once

#include <cstdint>

#include "client/transport/probe_transport.h"

namespace probe::capture {

// The numbers of v1::Phase.
enum class Phase : int32_t { kForward = 1, kRecompute = 2, kBackward = 3, kOptimizer = 4 };

// What a call inherits from its surroundings, and a backward call from its forward one.
struct Site {
  probe_label api{};
  probe_label module{};
  uint32_t frame = 0;
};

struct Scope {
  Site site;
  uint32_t node = 0;     // The running autograd node's name, while `site.api` is its origin's.
  uint8_t autocast = 0;  // As it was when the API was entered.
  bool in_api = false;   // Only the outermost API counts.
  bool in_optimizer = false;
  bool in_backward = false;
  bool backward_has_grad = false;  // The backward pass is itself being differentiated.
  bool in_module = false;          // A module was entered since the optimizer or the node was.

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
