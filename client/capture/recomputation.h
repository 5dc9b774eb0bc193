// Compares each call that activation checkpointing runs again with its original, by digests or by
// statistics.
#pragma once

#include <cstdint>

#include "client/capture/scope.h"
#include "client/transport/probe_transport.h"

namespace probe::capture {

// Whether the thread has hooks for saved tensors. Non-reentrant checkpointing works through them,
// both in the forward pass and when it recomputes.
bool PacksSavedTensors();

// Whether a difference has been reported in the recomputation of that autograd node, in this step.
bool RecomputationDiffered(uint64_t node);

// One operator's part in that. Different objects may be used on different threads.
//
// Calls are paired by their inputs, and not by their order, since a recomputation may stop early,
// leave calls out or begin anywhere. Only the first difference in each recomputation is reported.
class Recomputation {
 public:
  // For a call that takes no part.
  Recomputation() = default;
  // For a call that is about to run on this thread.
  Recomputation(const Scope& scope, bool random);

  // Two dropout masks often have the same statistics.
  bool needs_checksums() const;

  // For when the call's tensors have been read. Sets its recomputation.
  void Settle(probe_call& call) const;

 private:
  enum class Role : uint8_t { kNone, kOriginal, kRepeat };

  Role role_ = Role::kNone;
  bool random_ = false;
  bool originals_had_gradients_ = true;
  uint64_t turn_ = 0;
  uint64_t node_ = 0;  // The autograd node whose backward set the recomputation off.
};

}  // namespace probe::capture
