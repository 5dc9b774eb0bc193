// The checksum that msprobe calls "md5".
#pragma once

#include <cstdint>

#include "common/record/layout.h"
#include "probe/v1/record.pb.h"

namespace probe {

// See v1::Tensor.checksum. `earlier` is the checksum of the elements before these, or 0.
uint32_t ChecksumOf(v1::DType dtype, const void* base, const Layout& layout, uint32_t earlier);

}  // namespace probe
