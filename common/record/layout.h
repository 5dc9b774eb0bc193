// Where a strided tensor's elements lie in memory.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "probe/v1/record.pb.h"

namespace probe {

inline constexpr int kMaxDimensions = 64;

// Borrows a shape and its strides, which count elements. Everything but Validate needs a layout
// that Validate accepts.
struct Layout {
  std::span<const int64_t> shape;
  std::span<const int64_t> strides;

  static Layout Of(const v1::Tensor& tensor);

  // InvalidArgument for a negative size or stride, too many dimensions, or counts that overflow.
  absl::Status Validate() const;

  int64_t ElementCount() const;
  // Elements from the first to the last in memory, gaps included; 0 for an empty tensor.
  int64_t Extent() const;
  // The elements fill their extent exactly once, in some order of the dimensions.
  bool IsDense() const;
  bool IsRowMajor() const;
};

// Copies the elements at row-major positions [first, first + count) to `out`, side by side.
void Gather(const void* base, int element_size, const Layout& layout, int64_t first, int64_t count,
            void* out);

}  // namespace probe
