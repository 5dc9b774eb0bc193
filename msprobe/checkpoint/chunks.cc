#include "msprobe/checkpoint/chunks.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/record/dtype.h"
#include "common/record/elements.h"
#include "common/record/layout.h"

namespace probe {
namespace {

class JoinedChunks {
 public:
  JoinedChunks(v1::DType dtype, std::vector<int64_t> shape, std::vector<TensorChunk> chunks)
      : size_(Info(dtype).size),
        shape_(std::move(shape)),
        strides_(RowMajorStrides(shape_)),
        chunks_(std::move(chunks)) {}

  // A chunk keeps the order of the whole, so its part of a range is a range of its own.
  absl::Status operator()(int64_t first, int64_t count, char* out) const {
    int64_t filled = 0;
    for (const TensorChunk& chunk : chunks_) {
      const int64_t begin = ElementsBefore(chunk, first),
                    end = ElementsBefore(chunk, first + count);
      if (begin == end) continue;
      const int64_t run = RunLength(chunk);
      for (int64_t at = begin, length = 0; at < end; at += length) {
        length = std::min(end - at, run - at % run);
        // The chunk's layout has been checked against the size of its memory.
        // NOLINTNEXTLINE(*-stringview-data-usage)
        CopyElements(chunk.tensor, chunk.memory.data(), at, length,
                     out + (PositionInWhole(chunk, at) - first) * size_);
      }
      filled += end - begin;
      chunk.file->Release(chunk.memory);
    }
    if (filled == count) return absl::OkStatus();
    return chunks_.front().file->Blame(absl::InvalidArgumentError("a tensor's chunks overlap"));
  }

 private:
  // How many of the chunk's elements come before that row-major position of the whole.
  int64_t ElementsBefore(const TensorChunk& chunk, int64_t position) const {
    if (shape_.empty()) return position;
    int64_t before = 0, inner = Layout::Of(chunk.tensor).ElementCount();
    for (size_t d = 0; d < shape_.size(); ++d) {
      const int64_t size = chunk.tensor.shape(static_cast<int>(d));
      const int64_t index = position / strides_[d] - chunk.offsets[d];
      inner /= size;
      before += std::clamp<int64_t>(index, 0, size) * inner;
      if (index < 0 || index >= size) break;
      position %= strides_[d];
    }
    return before;
  }

  int64_t PositionInWhole(const TensorChunk& chunk, int64_t in_chunk) const {
    int64_t position = 0;
    for (size_t d = shape_.size(); d-- > 0;) {
      const int64_t size = chunk.tensor.shape(static_cast<int>(d));
      position += (chunk.offsets[d] + in_chunk % size) * strides_[d];
      in_chunk /= size;
    }
    return position;
  }

  // How many of the chunk's elements at a time lie side by side in the whole.
  int64_t RunLength(const TensorChunk& chunk) const {
    int64_t length = 1;
    for (size_t d = shape_.size(); d-- > 0;) {
      const int64_t size = chunk.tensor.shape(static_cast<int>(d));
      length *= size;
      if (size != shape_[d]) break;
    }
    return length;
  }

  int size_;
  std::vector<int64_t> shape_, strides_;
  std::vector<TensorChunk> chunks_;  // None is empty.
};

bool LiesWithin(const TensorChunk& chunk, const std::vector<int64_t>& shape) {
  const std::span<const int64_t> own = Layout::Of(chunk.tensor).shape;
  if (own.size() != shape.size() || chunk.offsets.size() != shape.size()) return false;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (chunk.offsets[d] < 0 || chunk.offsets[d] > shape[d] - own[d]) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<ElementReader> JoinChunks(v1::DType dtype, std::vector<int64_t> shape,
                                         std::vector<TensorChunk> chunks) {
  const int64_t total = Layout{shape, {}}.ElementCount();
  int64_t held = 0;
  std::set<std::vector<int64_t>> starts;
  std::vector<TensorChunk> distinct;
  for (TensorChunk& chunk : chunks) {
    if (chunk.offsets.empty()) chunk.offsets.resize(shape.size());
    const int64_t count = Layout::Of(chunk.tensor).ElementCount();
    if (count == 0 || !starts.insert(chunk.offsets).second) continue;
    if (chunk.tensor.dtype() != dtype || !LiesWithin(chunk, shape) || count > total - held) {
      return absl::InvalidArgumentError("its chunks do not fit together");
    }
    held += count;
    distinct.push_back(std::move(chunk));
  }
  if (held < total) {
    return absl::InvalidArgumentError(absl::StrCat("its chunks hold only ", WithCommas(held),
                                                   " of its ", Counted(total, "element")));
  }
  return JoinedChunks(dtype, std::move(shape), std::move(distinct));
}

v1::Tensor RowMajorTensor(v1::DType dtype, const std::vector<int64_t>& shape) {
  const std::vector<int64_t> strides = RowMajorStrides(shape);
  v1::Tensor tensor;
  tensor.set_dtype(dtype);
  tensor.mutable_shape()->Assign(shape.begin(), shape.end());
  tensor.mutable_strides()->Assign(strides.begin(), strides.end());
  return tensor;
}

}  // namespace probe
