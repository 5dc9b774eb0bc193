// The readers of .pt and .npy files, and then what uses their tensors.

#include "msprobe/dump/tensor_file_reader.h"
#include "tests/fuzz/support.h"

namespace probe {

void Fuzz(std::string_view input) {
  for (const auto read : {ReadTorchFile, ReadNumpyFile}) {
    const absl::StatusOr<TensorFile> file = read(input);
    Require(file.ok() || absl::IsInvalidArgument(file.status()));
    if (!file.ok()) continue;
    Require(Layout::Of(file->tensor).Validate().ok() && file->memory.size() <= input.size());
    UseTensor(file->tensor, file->memory);
  }
}

}  // namespace probe
