#include "msprobe/dump/torch_file_writer.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <new>

#include <zip.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/files.h"
#include "common/record/dtype.h"
#include "common/record/elements.h"
#include "common/record/limits.h"
#include "msprobe/dump/torch_storage.h"

namespace probe {
namespace {

// Pickle's opcodes, protocol 2.
template <typename Number>
std::string Bytes(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}
std::string Integer(int64_t value) {
  return value <= INT32_MAX ? "J" + Bytes<int32_t>(value) : "\x8a\x08" + Bytes(value);
}
std::string Text(std::string_view text) {
  return absl::StrCat("X", Bytes<uint32_t>(text.size()), text);
}
std::string Global(std::string_view module, std::string_view name) {
  return absl::StrCat("c", module, "\n", name, "\n");
}
std::string Tuple(std::span<const int64_t> values) {
  std::string tuple = "(";
  for (const int64_t value : values) tuple += Integer(value);
  return tuple + "t";
}

std::string Pickle(const v1::Tensor& tensor) {
  const Layout layout = Layout::Of(tensor);
  const DTypeInfo& type = Info(tensor.dtype());
  const auto* storage = std::ranges::find(kStorageClasses, tensor.dtype(), &StorageClass::dtype);
  const bool typed = storage != kStorageClasses.end();
  return absl::StrCat(
      "\x80\x02", Global("torch._utils", typed ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3"), "((",
      Text("storage"),
      typed ? Global("torch", storage->name) : Global("torch.storage", "UntypedStorage"), Text("0"),
      Text("cpu"), Integer(layout.ElementCount() * (typed ? 1 : type.size)), "tQ", Integer(0),
      Tuple(layout.shape), Tuple(RowMajorStrides(layout.shape)), /*requires_grad=*/"\x89",
      Global("collections", "OrderedDict"), ")R", typed ? "" : Global("torch", type.name), "tR.");
}

// Hands libzip the elements a piece at a time, so that an expanded tensor is never whole in memory.
struct ElementSource {
  static zip_int64_t Serve(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& source = *static_cast<ElementSource*>(self);
    const int size = Info(source.tensor.dtype()).size;
    switch (command) {
      case ZIP_SOURCE_OPEN:
        source.next = 0;
        return 0;
      case ZIP_SOURCE_READ: {
        const int64_t count = std::min<int64_t>(length / size, source.count - source.next);
        CopyElements(source.tensor, source.memory, source.next, count, static_cast<char*>(data));
        source.next += count;
        return count * size;
      }
      case ZIP_SOURCE_STAT: {
        auto* stat = static_cast<zip_stat_t*>(data);
        zip_stat_init(stat);
        stat->size = source.count * size;
        stat->valid = ZIP_STAT_SIZE;
        return sizeof *stat;
      }
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_ERROR:
        std::fill_n(static_cast<int*>(data), 2, 0);
        return 2 * sizeof(int);
      default:
        return 0;
    }
  }

  const v1::Tensor& tensor;
  const char* memory;
  int64_t count;
  int64_t next = 0;
};

bool AddEntry(zip_t* archive, const char* name, zip_source_t* source) {
  if (source == nullptr) return false;
  const zip_int64_t index = zip_file_add(archive, name, source, 0);
  if (index < 0) zip_source_free(source);
  constexpr int kFirstOfJanuary1980 = 1 << 5 | 1;  // So that equal tensors give equal files.
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, kFirstOfJanuary1980, 0) == 0;
}

bool AddText(zip_t* archive, const char* name, std::string_view text) {
  return AddEntry(archive, name, zip_source_buffer(archive, text.data(), text.size(), 0));
}

// Pads the first entry's header so that its data begins at a multiple of 64, as
// torch.load(mmap=True) expects.
bool AlignFirstEntry(zip_t* archive, int64_t size_bytes) {
  constexpr std::array<zip_uint8_t, 64> kZeros = {};
  constexpr int kPaddingField = 0x4246;
  const int header = 30 + 14 + 4 + (size_bytes >= UINT32_MAX ? 20 : 0);
  return zip_file_extra_field_set(archive, 0, kPaddingField, ZIP_EXTRA_FIELD_NEW, kZeros.data(),
                                  64 - header % 64, ZIP_FL_LOCAL) == 0;
}

}  // namespace

absl::Status WriteTorchFile(const std::filesystem::path& path, const v1::Tensor& tensor,
                            ChunkSource chunks) {
  const auto failure = [&](std::string_view reason) {
    return absl::UnavailableError(absl::StrCat("cannot write ", path.string(), ": ", reason));
  };
  ABSL_RETURN_IF_ERROR(ValidateTensor(tensor));
  // An expanded tensor is small on the wire, and could fill any disk.
  if (const uint64_t bytes = Layout::Of(tensor).ElementCount() * Info(tensor.dtype()).size;
      bytes > kMaxTensorBytes) {
    return OverLimit(bytes, "bytes in a tensor's file", kMaxTensorBytes);
  }
  const std::unique_ptr<char[]> memory(new (std::nothrow) char[tensor.content().size_bytes()]);
  if (memory == nullptr) return failure("out of memory");
  ABSL_RETURN_IF_ERROR(AssembleContent(tensor.content(), chunks, memory.get()));

  int code = 0;
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code);
  if (archive == nullptr) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const absl::Status status = failure(zip_error_strerror(&error));
    zip_error_fini(&error);
    return status;
  }
  ElementSource elements{tensor, memory.get(), Layout::Of(tensor).ElementCount()};
  const std::string pickle = Pickle(tensor);
  const bool written = AddEntry(archive, "archive/data/0",
                                zip_source_function(archive, &ElementSource::Serve, &elements)) &&
                       AlignFirstEntry(archive, elements.count * Info(tensor.dtype()).size) &&
                       AddText(archive, "archive/data.pkl", pickle) &&
                       AddText(archive, "archive/byteorder", "little") &&
                       AddText(archive, "archive/version", "3\n") && zip_close(archive) == 0;
  if (!written) {
    const absl::Status status = failure(zip_strerror(archive));
    zip_discard(archive);
    return status;
  }
  if (chmod(path.c_str(), kOwnerAndGroup) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot protect ", path.string()));
}

}  // namespace probe
