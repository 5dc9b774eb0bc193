// Writes a tensor for numpy.load.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "probe/v1/record.pb.h"

namespace probe {

// The bytes of a .npy file, from elements in row-major order. The floating types that NumPy lacks
// become float32, which holds all their values.
std::string NumpyFile(v1::DType dtype, std::span<const int64_t> shape, std::string_view elements);

}  // namespace probe
