#include "absl/strings/str_join.h"
#include "cli/inspect/loaded_tensor.h"
#include "common/content.h"
#include "common/dtype.h"
#include "common/dump/torch_file_writer.h"
#include "common/files.h"

namespace probe {
namespace {

// NumPy lacks the other floating types, whose values all fit float32.
bool NumpyHas(v1::DType dtype) {
  return !Info(dtype).floating() || dtype == v1::DTYPE_FLOAT16 || dtype == v1::DTYPE_FLOAT32 ||
         dtype == v1::DTYPE_FLOAT64 || dtype == v1::DTYPE_COMPLEX64 ||
         dtype == v1::DTYPE_COMPLEX128;
}

std::string NumpyFile(const LoadedTensor& loaded) {
  constexpr size_t kPrefixBytes = 10, kAlignment = 64;
  const v1::Tensor& tensor = loaded.tensor;
  const DTypeInfo& type = Info(tensor.dtype());
  const bool widened = !NumpyHas(tensor.dtype());
  // The first letters of torch's names are NumPy's codes.
  const char kind = type.kind == DTypeInfo::Kind::kFloat ? 'f' : type.name.front();
  std::string header = absl::StrCat(
      "{'descr': '", type.size == 1 && !widened ? "|" : "<", std::string_view(&kind, 1),
      widened ? 4 * type.parts() : type.size, "', 'fortran_order': False, 'shape': (",
      absl::StrJoin(tensor.shape(), ", "), tensor.shape_size() == 1 ? "," : "", "), }");
  header.append(kAlignment - 1 - (kPrefixBytes + header.size()) % kAlignment, ' ').push_back('\n');
  std::string file("\x93NUMPY\x01", 8);
  file += {static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  file += header;
  if (!widened) return file + loaded.elements;
  for (int64_t i = 0; i < loaded.numbers(); ++i) {
    const auto number = static_cast<float>(loaded.Number(i));
    file.append(reinterpret_cast<const char*>(&number), sizeof number);
  }
  return file;
}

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
  if (path.extension() == ".npy") return WriteFile(path, NumpyFile(loaded));
  if (path.extension() == ".txt") return WriteFile(path, TextFile(loaded));
  if (IsTensorFile(path)) return WriteAsTorch(loaded, path);
  return absl::InvalidArgumentError(
      absl::StrCat("the name ", path.string(), " must end in .npy, .pt or .txt"));
}

}  // namespace probe
