// Tells the calls that do a job's work from those that torch makes for ends of its own.
//
// Their values cannot: a folder has no record of most allocations, and no record says which bytes
// of a tensor count. So it goes by the stack.
#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "comparator/analysis/run_source.h"

namespace probe {

enum class Purpose : char {
  kWork,
  // A pipeline runs its stage on unwritten memory to learn shapes, and throws the values away.
  kRehearsal,
  // It makes a tensor of the pickle of an object that the job gave to a collective.
  kPickling,
  // It pads, sends or unpacks pickles, or makes one of a distributed checkpoint's plans, which hold
  // paths and random names.
  kCarrying,
};

// Not thread-safe.
class TorchInternalCalls {
 public:
  // Borrows the cursor.
  explicit TorchInternalCalls(CallCursor& cursor) : cursor_(cursor) {}

  // Takes each call in order.
  void Note(const v1::Call& call) {
    if (call.frame() != 0) latest_frame_ = call.frame();
  }
  // Of the call that was noted last. It reads the stack, so ask only where the answer matters.
  Purpose Of(const v1::Call& call);

 private:
  CallCursor& cursor_;
  uint32_t latest_frame_ = 0;
  absl::flat_hash_map<uint32_t, Purpose> by_frame_;
};

}  // namespace probe
