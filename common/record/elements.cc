#include "common/record/elements.h"

#include <algorithm>
#include <cstring>

#include "common/record/dtype.h"

namespace probe {
namespace {

void Negate(v1::DType dtype, char* number, int size) {
  if (!Info(dtype).floating()) {
    uint64_t value = 0;
    std::memcpy(&value, number, size);
    value = -value;
    std::memcpy(number, &value, size);
    return;
  }
  // These two have no negative zero: its bits are their NaN.
  const bool one_zero = dtype == v1::DTYPE_FLOAT8_E4M3FNUZ || dtype == v1::DTYPE_FLOAT8_E5M2FNUZ;
  if (!one_zero || (*number & 0x7f) != 0) number[size - 1] ^= '\x80';
}

}  // namespace

std::vector<int64_t> RowMajorStrides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  uint64_t stride = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    strides[d] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return strides;
}

void CopyElements(const v1::Tensor& tensor, const char* memory, int64_t first, int64_t count,
                  char* out) {
  const DTypeInfo& type = Info(tensor.dtype());
  if (tensor.packed()) {
    std::copy_n(memory + first * type.size, count * type.size, out);
  } else {
    Gather(memory, type.size, Layout::Of(tensor), first, count, out);
  }
  if (!tensor.negative() && !tensor.conjugate()) return;
  const int size = type.size / type.parts();
  for (int64_t i = 0; i < count * type.parts(); ++i) {
    const bool conjugated = tensor.conjugate() && i % type.parts() == 1;
    if (tensor.negative() != conjugated) Negate(tensor.dtype(), out + i * size, size);
  }
}

}  // namespace probe
