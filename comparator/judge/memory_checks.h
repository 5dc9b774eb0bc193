// Checks what a call did to memory, apart from the values of its outputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comparator/judge/invocation.h"

namespace probe {

struct IllegalWrite {
  v1::Cause cause;
  uint32_t operand;     // The position of the argument concerned.
  std::string problem;  // In words that follow its name.
};

// Where the arguments that a call writes lie in memory.
class WrittenMemory {
 public:
  WrittenMemory(const v1::Call& call, const std::vector<Slot>& slots);

  // Those in `storage` that have a byte from `begin` up to `end`.
  std::vector<ByteRange> Within(uint32_t storage, int64_t begin, int64_t end) const;

 private:
  struct Entry {
    uint32_t storage;
    ByteRange range;
    int64_t reach;  // The greatest end so far in this storage.
  };
  std::vector<Entry> entries_;  // By storage, and then by beginning.
};

// Finds writes in the margins and gaps of written arguments, and changes to arguments that are
// neither among `slots` nor share memory with one that is. For a part of a large call, `written` is
// that of the whole: the neighbour of a gradient in its bucket may be in another part.
std::vector<IllegalWrite> FindIllegalWrites(const Recording& recording,
                                            const std::vector<Slot>& slots,
                                            const WrittenMemory& written);

// Replays a view on tensors with no memory, and compares shapes, strides and offsets.
v1::Verdict JudgeView(const v1::Call& call);

// How many elements have other bits after the write than before it.
int64_t ChangedElements(const Recording& recording, const v1::Write& write);

}  // namespace probe
