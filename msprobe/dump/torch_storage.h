// The names that torch's files give to element types.
#pragma once

#include <array>
#include <string_view>

#include "probe/v1/record.pb.h"

namespace probe {

struct StorageClass {
  v1::DType dtype;
  std::string_view name;  // In the module `torch`.
};

// Any other type is saved as untyped bytes, with its dtype beside them.
inline constexpr std::array<StorageClass, 12> kStorageClasses = {{
    {v1::DTYPE_BOOL, "BoolStorage"},
    {v1::DTYPE_UINT8, "ByteStorage"},
    {v1::DTYPE_INT8, "CharStorage"},
    {v1::DTYPE_INT16, "ShortStorage"},
    {v1::DTYPE_INT32, "IntStorage"},
    {v1::DTYPE_INT64, "LongStorage"},
    {v1::DTYPE_FLOAT16, "HalfStorage"},
    {v1::DTYPE_BFLOAT16, "BFloat16Storage"},
    {v1::DTYPE_FLOAT32, "FloatStorage"},
    {v1::DTYPE_FLOAT64, "DoubleStorage"},
    {v1::DTYPE_COMPLEX64, "ComplexFloatStorage"},
    {v1::DTYPE_COMPLEX128, "ComplexDoubleStorage"},
}};

}  // namespace probe
