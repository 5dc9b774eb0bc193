// Remembers, for the length of a step, which operator last wrote each storage and what it left
// there, so that the next to read it can tell whether something else has changed it. It also
// remembers what each autograd node may have saved, so that the node can tell the same.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

#include "client/capture/scope.h"
#include "client/transport/probe_transport.h"

namespace probe::capture {

using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

// One operator's part in that. Different objects may be used on different threads.
class Provenance {
 public:
  // For an operator that is about to run in `scope`.
  void Reset(const Scope& scope);

  // `position` is in the call's tensors. Returns whether the tensor's memory is a weight's.
  bool Consume(const at::Tensor& tensor, uint32_t position, bool written);
  void Produce(const at::Tensor& tensor, uint32_t position);
  // For when the call's tensors have been read, which on a device is later. Sets its alteration.
  void Settle(probe_call& call);

  // An operator is about to write to the tensor, whether or not it is recorded.
  static void NoteWrite(const at::Tensor& tensor);
  // Code that goes around the dispatcher has run, or may run for the rest of the step.
  static void NoteUnseenWrites();
  static void GiveUpStep();

 private:
  struct Link {
    uint32_t position = 0;
    uint64_t stamp = 0;  // Names one result of one call.
    bool on_device = false;
    bool shared = false;
  };

  // A tensor that the operator's autograd node may save, or may have saved.
  struct Saved {
    uint32_t position = 0;
    uint64_t key = 0;  // Of the node, the memory, and whether the tensor is a result.
    bool on_device = false;
    // For a result, the tensor that it is or views. Empty for an input.
    std::optional<WeakTensor> base;
  };
  enum class Half { kNeither, kForward, kBackward };

  void AddSaved(const at::Tensor& tensor, uint32_t position, uint64_t memory, bool result);
  void SettleSaved(probe_call& call);  // Its caller holds the lock.

  std::vector<Link> consumed_;
  std::vector<Link> produced_;
  std::vector<Saved> saved_;
  Half half_ = Half::kNeither;
  uint64_t node_ = 0;  // The sequence number of the node that it is about to make, or is part of.
  bool differentiated_ = false;
};

}  // namespace probe::capture
