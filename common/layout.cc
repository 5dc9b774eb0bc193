#include "common/layout.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

namespace probe {
namespace {

// Leaves room to multiply by an element size, and to add two such numbers.
constexpr int64_t kMaxElements = int64_t{1} << 56;

template <size_t kSize>
void CopyStrided(const char* from, int64_t stride_bytes, int64_t count, char* to) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kSize, from + i * stride_bytes, kSize);
}

void CopyRun(const char* from, int size, int64_t stride, int64_t count, char* to) {
  if (stride == 1) {
    std::memcpy(to, from, count * size);
    return;
  }
  const auto copy = size == 1   ? CopyStrided<1>
                    : size == 2 ? CopyStrided<2>
                    : size == 4 ? CopyStrided<4>
                    : size == 8 ? CopyStrided<8>
                                : CopyStrided<16>;
  copy(from, stride * size, count, to);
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
  if (count == 0) return;
  const auto* from = static_cast<const char*>(base);
  auto* to = static_cast<char*>(out);
  if (layout.IsRowMajor()) {
    std::memcpy(to, from + first * element_size, count * element_size);
    return;
  }
  const size_t last = layout.shape.size() - 1;
  std::array<int64_t, kMaxDimensions> index;
  int64_t offset = 0;
  for (size_t d = last + 1; d-- > 0;) {
    index[d] = first % layout.shape[d];
    first /= layout.shape[d];
    offset += index[d] * layout.strides[d];
  }
  while (count > 0) {
    const int64_t run = std::min(count, layout.shape[last] - index[last]);
    CopyRun(from + offset * element_size, element_size, layout.strides[last], run, to);
    to += run * element_size;
    count -= run;
    index[last] += run;
    offset += run * layout.strides[last];
    for (size_t d = last; d > 0 && index[d] == layout.shape[d]; --d) {
      offset += layout.strides[d - 1] - index[d] * layout.strides[d];
      index[d] = 0;
      ++index[d - 1];
    }
  }
}

}  // namespace probe
