#include "msprobe/checkpoint/torch_save.h"

#include <libdeflate.h>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "common/record/layout.h"
#include "msprobe/checkpoint/pickled_values.h"
#include "msprobe/dump/tensor_file_reader.h"

namespace probe {
namespace {

constexpr size_t kCheckedAtOnce = 8 << 20;
// An expanded tensor takes time, and no room in the file.
constexpr int64_t kMostRepeatedElements = int64_t{1} << 32;

struct StoredChunk {
  TensorChunk chunk;
  ZipEntry storage;
};

absl::StatusOr<StoredChunk> FindStored(const std::shared_ptr<const MappedFile>& file,
                                       const TorchArchive& archive, const PickledTensor& pickled) {
  ABSL_ASSIGN_OR_RETURN(const ZipEntry storage, archive.Storage(pickled.storage_key));
  if (storage.deflated) {
    return absl::InvalidArgumentError(
        "its tensors are compressed, which torch.save never does; load it and save it again");
  }
  ABSL_ASSIGN_OR_RETURN(const std::string_view memory,
                        MemoryWithin(storage.stored, pickled.offset, pickled.tensor));
  const Layout layout = Layout::Of(pickled.tensor);
  if (layout.ElementCount() - layout.Extent() > kMostRepeatedElements) {
    return absl::InvalidArgumentError("it has an expanded tensor that is too large to compare");
  }
  return StoredChunk{{.tensor = pickled.tensor, .memory = memory, .file = file}, storage};
}

absl::Status CheckStorage(const MappedFile& file, const ZipEntry& storage) {
  uint32_t crc = 0;
  for (size_t done = 0; done < storage.stored.size() && storage.crc != 0; done += kCheckedAtOnce) {
    const std::string_view piece = storage.stored.substr(done, kCheckedAtOnce);
    crc = libdeflate_crc32(crc, piece.data(), piece.size());
    file.Release(piece);
  }
  return storage.CheckCrc(crc);
}

absl::Status AddArchive(const std::shared_ptr<const MappedFile>& file, std::string_view bytes,
                        const std::vector<std::string>& path, Checkpoint& checkpoint) {
  ABSL_ASSIGN_OR_RETURN(const auto archive, TorchArchive::Open(bytes, kCheckpointPickles));
  file->Release(bytes);
  // The tensors of a flat buffer have one storage, which is checked once.
  const auto checked = std::make_shared<absl::flat_hash_set<const char*>>();
  const auto bind = [&](const PickledTensor& pickled, SavedValue& value) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const StoredChunk stored, FindStored(file, *archive, pickled));
    if (!stored.chunk.memory.empty()) value.identity = stored.chunk.memory.data();
    value.open = [stored, checked, shape = value.shape]() -> absl::StatusOr<ElementReader> {
      const MappedFile& mapped = *stored.chunk.file;
      if (!stored.storage.stored.empty() && checked->insert(stored.storage.stored.data()).second) {
        ABSL_RETURN_IF_ERROR(mapped.Blame(CheckStorage(mapped, stored.storage)));
      }
      return JoinChunks(stored.chunk.tensor.dtype(), shape, {stored.chunk});
    };
    return absl::OkStatus();
  };
  return AddPickledValues(archive->root(), path, bind, checkpoint);
}

absl::StatusOr<TensorChunk> ReadOnlyTensor(const std::shared_ptr<const MappedFile>& file,
                                           std::string_view bytes) {
  ABSL_ASSIGN_OR_RETURN(const auto archive, TorchArchive::Open(bytes, kCheckpointPickles));
  ABSL_ASSIGN_OR_RETURN(const std::optional<PickledTensor> pickled, TensorIn(archive->root()));
  if (!pickled) return absl::InvalidArgumentError("a chunk in it is no dense tensor");
  ABSL_ASSIGN_OR_RETURN(const StoredChunk stored, FindStored(file, *archive, *pickled));
  ABSL_RETURN_IF_ERROR(CheckStorage(*file, stored.storage));
  file->Release(bytes);
  return stored.chunk;
}

}  // namespace

absl::Status AddTorchSave(const std::shared_ptr<const MappedFile>& file, std::string_view bytes,
                          const std::vector<std::string>& path, Checkpoint& checkpoint) {
  return file->Blame(AddArchive(file, bytes, path, checkpoint));
}

absl::StatusOr<TensorChunk> ReadTorchChunk(const std::shared_ptr<const MappedFile>& file,
                                           std::string_view bytes) {
  absl::StatusOr<TensorChunk> chunk = ReadOnlyTensor(file, bytes);
  ABSL_RETURN_IF_ERROR(file->Blame(chunk.status()));
  return chunk;
}

}  // namespace probe
