// What a checkpoint holds, whatever its format.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "probe/v1/record.pb.h"

namespace probe {

// Copies the elements at the row-major positions [first, first + count) of one tensor to `out`.
using ElementReader = std::function<absl::Status(int64_t first, int64_t count, char* out)>;

struct SavedValue {
  enum class Kind {
    kTensor,
    kNumber,
    kText,        // Any other plain value, such as a string, a flag or None.
    kUnreadable,  // A tensor whose values cannot be read, such as a sparse one.
  };

  // The keys of the dicts that it lies in, outermost first, and then its own. A position in a list
  // counts as a key. All are valid UTF-8.
  std::vector<std::string> path;
  Kind kind = Kind::kText;
  // A plain value as Python would print it, or what kind of tensor cannot be read.
  std::string text;
  double number = 0;

  // The rest is set for a tensor, whose shape is valid.
  v1::DType dtype = v1::DTYPE_UNSPECIFIED;
  std::vector<int64_t> shape;
  // The same for two names of one tensor, as for tied weights. Null if the format cannot tell.
  const void* identity = nullptr;
  // Fails, naming the file, if the tensor is damaged or a part of it is missing.
  std::function<absl::StatusOr<ElementReader>()> open;
};

// In the order of saving, where the format keeps that.
using Checkpoint = std::vector<SavedValue>;

}  // namespace probe
