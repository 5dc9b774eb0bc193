
#include "cli/runs/loaded_tensor.h"
#include "common/base/files.h"
#include "common/record/content.h"
#include "common/record/dtype.h"
#include "msprobe/dump/numpy_file_writer.h"
#include "msprobe/dump/torch_file_writer.h"

namespace probe {
namespace {

// A line for each row of the last dimension.
std::string TextFile(const LoadedTensor& loaded) {
  const v1::Tensor& tensor = loaded.tensor;
  const int64_t row =
      (tensor.shape().empty() ? 1 : *tensor.shape().rbegin()) * Info(tensor.dtype()).parts();
  std::string text;
  for (int64_t i = 0; i < loaded.numbers(); ++i)
    absl::StrAppend(&text, loaded.Text(i), (i + 1) % row == 0 ? "\n" : " ");
  return text;
}

absl::Status WriteAsTorch(const LoadedTensor& loaded, const std::filesystem::path& path) {
  v1::Tensor tensor = loaded.tensor;
  *tensor.mutable_content() = SplitContent(loaded.elements, [](const v1::Chunk&) {});
  return WriteTorchFile(
      path, tensor, [&](auto, absl::FunctionRef<absl::Status(std::string_view)> take) {
        absl::Status status;
        for (size_t at = 0; at < loaded.elements.size() && status.ok(); at += kChunkBytes) {
          status = take(std::string_view(loaded.elements).substr(at, kChunkBytes));
        }
        return status;
      });
}

}  // namespace

absl::Status SaveTensor(const LoadedTensor& loaded, const std::filesystem::path& path) {
  if (path.extension() == ".npy") {
    return WriteFile(path,
                     NumpyFile(loaded.tensor.dtype(), loaded.tensor.shape(), loaded.elements));
  }
  if (path.extension() == ".txt") return WriteFile(path, TextFile(loaded));
  if (IsTensorFile(path)) return WriteAsTorch(loaded, path);
  return absl::InvalidArgumentError(
      absl::StrCat("the name ", path.string(), " must end in .npy, .pt or .txt"));
}

}  // namespace probe
