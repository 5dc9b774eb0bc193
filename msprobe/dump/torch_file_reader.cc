#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "msprobe/dump/tensor_file_reader.h"
#include "msprobe/dump/torch_archive.h"

namespace probe {

absl::StatusOr<std::string_view> MemoryWithin(std::string_view storage, int64_t offset,
                                              const v1::Tensor& tensor) {
  const Layout layout = Layout::Of(tensor);
  ABSL_RETURN_IF_ERROR(layout.Validate());
  if (layout.Extent() == 0) return storage.substr(0, 0);
  const int size = Info(tensor.dtype()).size;
  const int64_t held = std::ssize(storage) / size;
  if (offset < 0 || offset > held || layout.Extent() > held - offset) {
    return absl::InvalidArgumentError(
        absl::StrCat("its tensor reaches beyond the ", Counted(held, "element"), " that it holds"));
  }
  return storage.substr(offset * size, layout.Extent() * size);
}

absl::Status TakeMemory(std::string storage, int64_t offset, TensorFile& file) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view memory, MemoryWithin(storage, offset, file.tensor));
  storage.erase(0, memory.data() - storage.data());
  storage.resize(memory.size());
  file.memory = std::move(storage);
  return absl::OkStatus();
}

absl::StatusOr<TensorFile> ReadTorchFile(std::string_view bytes) {
  // A tensor takes under 300 opcodes. With these, what a pickle can allocate is a few megabytes.
  constexpr PickleLimits kLimits{.opcodes = 4096, .text_bytes = 1024, .allows = IsGlobalOfTensor};
  ABSL_ASSIGN_OR_RETURN(const auto archive, TorchArchive::Open(bytes, kLimits));
  ABSL_ASSIGN_OR_RETURN(std::optional<PickledTensor> pickled, TensorIn(archive->root()));
  if (!pickled) return absl::InvalidArgumentError("it holds something other than one tensor");
  ABSL_ASSIGN_OR_RETURN(const ZipEntry entry, archive->Storage(pickled->storage_key));
  ABSL_ASSIGN_OR_RETURN(std::string storage, entry.Contents(bytes.size()));
  TensorFile file{.tensor = std::move(pickled->tensor)};
  ABSL_RETURN_IF_ERROR(TakeMemory(std::move(storage), pickled->offset, file));
  return file;
}

}  // namespace probe
