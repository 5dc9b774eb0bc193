// Checks the pieces of a collective's output element by element.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <tuple>

#include "absl/status/statusor.h"
#include "comparator/analysis/diagnosis/meeting.h"
#include "comparator/analysis/diagnosis/reduction.h"

namespace probe {

// It holds up to 256 MiB of tensors, the two that it is reading, and 256 MiB of sums. Use one for
// each meeting.
class ByteCheck {
 public:
  struct Outcome {
    int64_t count = 0;
    int64_t wrong = 0;
    double score = 0;     // The greatest error, as a multiple of what is allowed.
    std::string example;  // The first that is wrong, in words.
  };

  // With `as_contiguous`, each tensor's memory is read as if it had no gaps and were in order.
  // NotFound if some bytes were not captured, or have gone.
  absl::StatusOr<Outcome> Check(std::span<const Piece> pieces, Reduction reduction,
                                bool as_contiguous = false);

 private:
  using Bytes = std::shared_ptr<const std::string>;

  absl::StatusOr<Bytes> Read(const Stretch& stretch, bool as_contiguous);
  absl::Status CheckCopy(const Piece& piece, bool as_contiguous, Outcome& outcome);
  template <typename Window>
  absl::Status CheckReduction(const Piece& piece, Reduction reduction, bool as_contiguous,
                              Outcome& outcome);

  std::map<std::tuple<const Member*, uint32_t, bool>, Bytes> kept_;
  size_t kept_bytes_ = 0;
};

// Whether the records alone show that two tensors have the same elements.
bool SameContent(const v1::Tensor& a, const v1::Tensor& b);

}  // namespace probe
