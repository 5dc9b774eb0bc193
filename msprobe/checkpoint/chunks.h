// Reads a tensor that was saved in boxes as though it were whole.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "comparator/analysis/compare/checkpoints/checkpoint.h"
#include "msprobe/checkpoint/mapped_file.h"

namespace probe {

struct TensorChunk {
  // Where it begins in each dimension of the whole tensor. Empty: at the very start.
  std::vector<int64_t> offsets;
  // Its dtype, its own valid shape and strides, and its lazy bits.
  v1::Tensor tensor;
  // From its first element to its last, within `file`.
  std::string_view memory;
  std::shared_ptr<const MappedFile> file;
};

// `shape` is that of the whole tensor, and is valid. Of chunks that begin at one place, as replicas
// do, the first counts. InvalidArgument unless the chunks have that dtype and fill that shape.
absl::StatusOr<ElementReader> JoinChunks(v1::DType dtype, std::vector<int64_t> shape,
                                         std::vector<TensorChunk> chunks);

// A dense tensor in row-major order.
v1::Tensor RowMajorTensor(v1::DType dtype, const std::vector<int64_t>& shape);

}  // namespace probe
