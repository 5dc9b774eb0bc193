// The ranks' parts in one exchange, and which inputs each output must follow from.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comparator/analysis/diagnosis/exchange.h"

namespace probe {

struct Member {
  const SourceAttempt* attempt = nullptr;
  CallCursor* cursor = nullptr;
  std::shared_ptr<v1::Call> call;  // Shared by the messages of a batch.
  Exchange exchange;

  const v1::Tensor& tensor(uint32_t position) const {
    return call->tensors(static_cast<int>(position));
  }
};

// By position in the group. Null for a rank whose part is not there.
using Meeting = std::vector<const Member*>;

// Adjacent elements of one tensor, in row-major order.
struct Stretch {
  const Member* member = nullptr;
  uint32_t position = 0;
  int64_t first = 0;
  int64_t count = 0;

  const v1::Tensor& tensor() const { return member->tensor(position); }
  bool whole() const;
};

// A stretch of an output, and the equally long ones that it is the copy or the reduction of.
struct Piece {
  Stretch output;
  std::vector<Stretch> terms;
};

// The pieces of the outputs of member `which`, in order. Every member that it needs must be there,
// and agree with it. Nothing if the sizes do not fit together.
std::optional<std::vector<Piece>> PiecesOf(const Meeting& meeting, size_t which);

}  // namespace probe
