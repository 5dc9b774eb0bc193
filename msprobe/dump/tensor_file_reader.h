// Reads a tensor from a file that may come from anyone. It runs nothing, and allocates little more
// than the file's own size.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "probe/v1/record.pb.h"

namespace probe {

struct TensorFile {
  // Its dtype, a valid shape and strides, its lazy bits, and the text of its device if it has one.
  v1::Tensor tensor;
  // From the first element to the last.
  std::string memory;
};

// Each is InvalidArgument, saying what is wrong, unless `bytes` is a whole file with one dense,
// little-endian tensor.

// What torch.save writes, as a zip archive or in the form from before torch 1.6.
absl::StatusOr<TensorFile> ReadTorchFile(std::string_view bytes);
// What numpy.save writes.
absl::StatusOr<TensorFile> ReadNumpyFile(std::string_view bytes);

// The type that NumPy calls "<f4". Nothing for one that torch lacks, or that is big-endian.
std::optional<v1::DType> NumpyDType(std::string_view code);

// The tensor's memory from its first element, which is `offset` elements into `storage`, to its
// last. InvalidArgument if its layout is invalid, or reaches beyond the storage.
absl::StatusOr<std::string_view> MemoryWithin(std::string_view storage, int64_t offset,
                                              const v1::Tensor& tensor);
// Gives `file`, whose layout is set, the memory that begins `offset` elements into `storage`.
absl::Status TakeMemory(std::string storage, int64_t offset, TensorFile& file);

}  // namespace probe
