// Remembers, for the length of a step, which operator last wrote each slice of a storage and what
// it left there, so that the next to read it can tell whether something else has changed it. It
// also remembers what each autograd node may have saved, so that the node can tell the same.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

#include "client/capture/scope.h"
#include "client/capture/tensor_table.h"
#include "client/transport/probe_transport.h"

namespace probe::capture {

using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

// What one operator left in one tensor.
struct Product;

// One operator's part in that. Different objects may be used on different threads.
class Provenance {
 public:
  // For an operator that is about to run in `scope`, and whose tensors are read to that depth.
  void Reset(const Scope& scope, Depth depth, bool communicates);

  // `position` is in the call's tensors. Returns whether the tensor's memory is a weight's.
  // Where the tensor is not one operator's result, as a bucket of gradients is not, this reads the
  // results that it is made of, and may throw as TensorTable does.
  bool Consume(const at::Tensor& tensor, uint32_t position, bool written);
  void Produce(const at::Tensor& tensor, uint32_t position);
  // As TensorTable::Land, for the slices that Consume has read.
  bool Land(bool wait);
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
    std::shared_ptr<Product> product;
    bool on_device = false;
    bool shared = false;
    // A position in `slices_`, if the product is not just the call's tensor.
    std::optional<uint32_t> slice;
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
  // The callers of these two hold the lock.
  void SettleConsumed(probe_call& call);
  void SettleSaved(probe_call& call);

  std::vector<Link> consumed_;
  std::vector<Link> produced_;
  std::vector<Saved> saved_;
  TensorTable slices_;
  bool reads_values_ = false;
  bool communicates_ = false;
  Half half_ = Half::kNeither;
  uint64_t node_ = 0;  // The sequence number of the node that it is about to make, or is part of.
  bool differentiated_ = false;
};

}  // namespace probe::capture
