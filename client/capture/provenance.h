// Remembers, for the length of a step, which operator last wrote each storage and what it left
// there, so that the next to read it can tell whether something else has changed it.
#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "client/transport/probe_transport.h"

namespace probe::capture {

// One operator's part in that. Different objects may be used on different threads.
class Provenance {
 public:
  void Reset();

  // `position` is in the call's tensors. Returns whether the tensor's memory is a weight's.
  bool Consume(const at::Tensor& tensor, uint32_t position);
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

  std::vector<Link> consumed_;
  std::vector<Link> produced_;
};

}  // namespace probe::capture
