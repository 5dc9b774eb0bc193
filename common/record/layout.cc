#include "common/record/layout.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

namespace probe {
namespace {

// Leaves room to multiply by an element size, and to add two such numbers.
constexpr int64_t kMaxElements = int64_t{1} << 56;

// Strides are in bytes here.
struct Dimension {
  int64_t size;
  int64_t stride;
};
using Dimensions = absl::InlinedVector<Dimension, 8>;

// The same walk through memory in as few dimensions as can be, innermost first, and at least two.
Dimensions Merged(const Layout& layout, int element_size) {
  Dimensions merged;
  for (size_t d = layout.shape.size(); d-- > 0;) {
    if (layout.shape[d] == 1) continue;
    const Dimension next{layout.shape[d], layout.strides[d] * element_size};
    if (!merged.empty() && next.stride == merged.back().size * merged.back().stride) {
      merged.back().size *= next.size;
    } else {
      merged.push_back(next);
    }
  }
  while (merged.size() < 2) merged.push_back({1, element_size});
  return merged;
}

template <int64_t kSize>
void CopyRows(const char* from, Dimension rows, Dimension columns, char* to) {
  const int64_t row_bytes = columns.size * kSize;
  if (columns.stride == kSize) {
    for (int64_t r = 0; r < rows.size; ++r) {
      std::memcpy(to + r * row_bytes, from + r * rows.stride, row_bytes);
    }
    return;
  }
  // A transposed matrix goes in bands of columns, so that each line of memory is fetched once.
  constexpr int64_t kBand = 8;
  int64_t done = 0;
  for (; rows.size > 1 && rows.stride < columns.stride && done + kBand <= columns.size;
       done += kBand) {
    for (int64_t r = 0; r < rows.size; ++r) {
      const char* source = from + r * rows.stride + done * columns.stride;
      char* target = to + r * row_bytes + done * kSize;
      for (int64_t c = 0; c < kBand; ++c) {
        std::memcpy(target + c * kSize, source + c * columns.stride, kSize);
      }
    }
  }
  for (int64_t r = 0; r < rows.size; ++r) {
    for (int64_t c = done; c < columns.size; ++c) {
      std::memcpy(to + r * row_bytes + c * kSize, from + r * rows.stride + c * columns.stride,
                  kSize);
    }
  }
}

}  // namespace

Layout Layout::Of(const v1::Tensor& tensor) {
  return {{tensor.shape().data(), static_cast<size_t>(tensor.shape_size())},
          {tensor.strides().data(), static_cast<size_t>(tensor.strides_size())}};
}

absl::Status Layout::Validate() const {
  if (shape.size() != strides.size() || shape.size() > kMaxDimensions) {
    return absl::InvalidArgumentError(absl::StrCat(shape.size(), " dimensions and ", strides.size(),
                                                   " strides; both must be the same, at most ",
                                                   kMaxDimensions));
  }
  const auto negative = [](int64_t x) { return x < 0; };
  if (std::ranges::any_of(shape, negative) || std::ranges::any_of(strides, negative)) {
    return absl::InvalidArgumentError("a negative size or stride");
  }
  if (std::ranges::count(shape, 0) > 0) return absl::OkStatus();
  int64_t count = 1;
  int64_t last = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(count, shape[d], &count) || count > kMaxElements ||
        __builtin_mul_overflow(shape[d] - 1, strides[d], &reach) ||
        __builtin_add_overflow(last, reach, &last) || last > kMaxElements) {
      return absl::InvalidArgumentError("a shape or strides too large to address");
    }
  }
  return absl::OkStatus();
}

int64_t Layout::ElementCount() const {
  uint64_t count = 1;  // Unsigned: the sizes before a zero may overflow.
  for (const int64_t size : shape) count *= size;
  return static_cast<int64_t>(count);
}

int64_t Layout::Extent() const {
  if (ElementCount() == 0) return 0;
  int64_t extent = 1;
  for (size_t d = 0; d < shape.size(); ++d) extent += (shape[d] - 1) * strides[d];
  return extent;
}

bool Layout::IsRowMajor() const {
  if (ElementCount() == 0) return true;
  int64_t expected = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    if (shape[d] != 1 && strides[d] != expected) return false;
    expected *= shape[d];
  }
  return true;
}

bool Layout::IsDense() const {
  if (IsRowMajor()) return true;
  absl::InlinedVector<std::pair<int64_t, int64_t>, 8> by_stride;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] != 1) by_stride.emplace_back(strides[d], shape[d]);
  }
  std::sort(by_stride.begin(), by_stride.end());
  int64_t expected = 1;
  for (const auto& [stride, size] : by_stride) {
    if (stride != expected) return false;
    expected *= size;
  }
  return true;
}

void Gather(const void* base, int element_size, const Layout& layout, int64_t first, int64_t count,
            void* out) {
  if (count == 0 || element_size == 0) return;
  // Few enough rows that what a band writes stays in cache until the next band completes it.
  constexpr int64_t kMostRows = 64;
  const auto copy = element_size == 1   ? CopyRows<1>
                    : element_size == 2 ? CopyRows<2>
                    : element_size == 4 ? CopyRows<4>
                    : element_size == 8 ? CopyRows<8>
                                        : CopyRows<16>;
  const Dimensions dimensions = Merged(layout, element_size);
  const Dimension columns = dimensions[0], rows = dimensions[1];
  std::array<int64_t, kMaxDimensions> index;
  int64_t offset = 0;
  for (size_t d = 0; d < dimensions.size(); ++d) {
    index[d] = first % dimensions[d].size;
    first /= dimensions[d].size;
    offset += index[d] * dimensions[d].stride;
  }
  auto* to = static_cast<char*>(out);
  while (count > 0) {
    const int64_t width = std::min(count, columns.size - index[0]);
    const int64_t height =
        width < columns.size ? 1 : std::min({count / width, rows.size - index[1], kMostRows});
    copy(static_cast<const char*>(base) + offset, {height, rows.stride}, {width, columns.stride},
         to);
    to += height * width * element_size;
    count -= height * width;
    offset += height * rows.stride - std::exchange(index[0], 0) * columns.stride;
    index[1] += height;
    for (size_t d = 1; d + 1 < dimensions.size() && index[d] == dimensions[d].size; ++d) {
      offset += dimensions[d + 1].stride - std::exchange(index[d], 0) * dimensions[d].stride;
      ++index[d + 1];
    }
  }
}

}  // namespace probe
