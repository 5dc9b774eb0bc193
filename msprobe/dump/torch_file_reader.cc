#include <algorithm>
#include <memory>

#include <libdeflate.h>
#include <zip.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "msprobe/dump/pickle.h"
#include "msprobe/dump/tensor_file_reader.h"
#include "msprobe/dump/torch_storage.h"

namespace probe {
namespace {

using Kind = PickleObject::Kind;
using Items = std::vector<const PickleObject*>;

// The arguments of each begin with a storage, an offset, a shape and strides.
constexpr std::array<std::string_view, 4> kBuilders = {
    "torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3", "torch_npu.utils.storage._rebuild_npu_tensor"};
// The first argument of each is the tensor.
constexpr std::array<std::string_view, 3> kWrappers = {
    "torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor"};
// Takes a builder, a class, the builder's arguments, and attributes.
constexpr std::string_view kFromType = "torch._tensor._rebuild_from_type_v2";
constexpr std::array<std::string_view, 5> kOtherGlobals = {kFromType, "collections.OrderedDict",
                                                           "torch.Size", "torch.Tensor",
                                                           "torch.nn.parameter.Parameter"};

absl::Status Invalid(std::string_view problem) { return absl::InvalidArgumentError(problem); }

bool IsOneOf(std::string_view name, std::span<const std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

std::optional<v1::DType> DTypeGlobal(std::string_view global) {
  return absl::ConsumePrefix(&global, "torch.") ? DTypeNamed(global) : std::nullopt;
}

std::optional<v1::DType> StorageGlobal(std::string_view global) {
  if (global == "torch.storage.UntypedStorage") return v1::DTYPE_UINT8;
  for (const std::string_view module : {"torch.", "torch.cuda.", "torch_npu.npu."}) {
    for (const StorageClass& storage : kStorageClasses) {
      if (global == absl::StrCat(module, storage.name)) return storage.dtype;
    }
  }
  return std::nullopt;
}

bool IsAllowed(std::string_view global) {
  return IsOneOf(global, kBuilders) || IsOneOf(global, kWrappers) ||
         IsOneOf(global, kOtherGlobals) || DTypeGlobal(global) || StorageGlobal(global);
}

bool ReadIntegers(const PickleObject* tuple, google::protobuf::RepeatedField<int64_t>& out) {
  if (tuple->text == "torch.Size" && tuple->items.size() == 1) tuple = tuple->items[0];
  for (const PickleObject* item : tuple->items) {
    if (item->kind != Kind::kInteger) return false;
    out.Add(item->integer);
  }
  return tuple->kind == Kind::kSequence;
}

// All that the pickle says.
struct Description {
  TensorFile file;
  std::string storage_key;
  int storage_element_size = 0;
  int64_t offset = 0;
};

absl::StatusOr<Description> Describe(const PickleObject* object) {
  if (IsOneOf(object->text, kWrappers) && !object->items.empty()) object = object->items[0];
  const bool typed = object->text == kFromType && object->items.size() > 2;
  const std::string& builder = typed ? object->items[0]->text : object->text;
  const Items& arguments = typed ? object->items[2]->items : object->items;
  if (object->kind != Kind::kCall || !IsOneOf(builder, kBuilders) || arguments.size() < 4) {
    return Invalid("it holds something other than one tensor");
  }
  Description description;
  v1::Tensor& tensor = description.file.tensor;
  const Items& storage = arguments[0]->items;
  const bool whole = storage.size() == 5 || (storage.size() == 6 && storage[5]->items.empty());
  const std::optional<v1::DType> stored = whole ? StorageGlobal(storage[1]->text) : std::nullopt;
  if (arguments[0]->kind != Kind::kPersistent || !stored || arguments[1]->kind != Kind::kInteger ||
      !ReadIntegers(arguments[2], *tensor.mutable_shape()) ||
      !ReadIntegers(arguments[3], *tensor.mutable_strides())) {
    return Invalid("its tensor is malformed");
  }
  description.storage_key = storage[2]->text;
  description.storage_element_size = Info(*stored).size;
  description.offset = arguments[1]->integer;
  tensor.set_dtype(*stored);
  tensor.mutable_device()->set_text(ValidUtf8(storage[3]->text));
  // After requires_grad and the hooks may come a dtype, and a dict of the lazy bits.
  for (size_t i = 6; i < arguments.size(); ++i) {
    tensor.set_dtype(DTypeGlobal(arguments[i]->text).value_or(tensor.dtype()));
    const Items& bits = arguments[i]->items;
    for (size_t key = 0; key + 1 < bits.size(); key += 2) {
      if (bits[key]->text == "conj") tensor.set_conjugate(bits[key + 1]->integer != 0);
      if (bits[key]->text == "neg") tensor.set_negative(bits[key + 1]->integer != 0);
    }
  }
  return description;
}

absl::StatusOr<std::string> ReadEntry(zip_t* archive, const std::string& name, size_t most) {
  zip_stat_t stat;
  if (zip_stat(archive, name.c_str(), 0, &stat) != 0) {
    return absl::NotFoundError("its archive lacks " + name);
  }
  if (stat.size > most) return Invalid(name + " claims to be larger than the whole file");
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(archive, stat.index, 0), zip_fclose);
  if (file == nullptr) return Invalid(absl::StrCat(name, ": ", zip_strerror(archive)));
  std::string bytes(stat.size, '\0');
  const auto read = [&](int64_t first, int64_t count) {
    return zip_fread(file.get(), &bytes[first], count) == count;
  };
  const auto seek = [&](int64_t to) { return zip_fseek(file.get(), to, SEEK_SET) == 0; };
  // libzip takes a CRC of what is read in order, which costs more than the reading. So the first
  // byte is read last where that is possible.
  const bool whole = bytes.size() > 1 && zip_file_is_seekable(file.get()) == 1
                         ? seek(1) && read(1, std::ssize(bytes) - 1) && seek(0) && read(0, 1)
                         : read(0, std::ssize(bytes));
  if (!whole) return Invalid(absl::StrCat(name, " is damaged: ", zip_file_strerror(file.get())));
  if (libdeflate_crc32(0, bytes.data(), bytes.size()) != stat.crc) {
    return Invalid(name + " is damaged: CRC error");
  }
  return bytes;
}

absl::StatusOr<TensorFile> ReadArchive(std::string_view bytes) {
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  const std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
  if (archive == nullptr) zip_source_free(source);
  const char* first = archive == nullptr ? nullptr : zip_get_name(archive.get(), 0, 0);
  if (first == nullptr) return Invalid("its archive is cut short or damaged");
  const auto read = [&,
                     folder = std::string(first, std::strcspn(first, "/"))](const auto&... name) {
    return ReadEntry(archive.get(), absl::StrCat(folder, "/", name...), bytes.size());
  };
  if (read("byteorder").value_or("little") != "little") return Invalid("it is big-endian");
  ABSL_ASSIGN_OR_RETURN(const std::string pickle, read("data.pkl"));
  PickleReader reader;
  std::string_view rest = pickle;
  ABSL_ASSIGN_OR_RETURN(const PickleObject* object, reader.Read(rest, IsAllowed));
  ABSL_ASSIGN_OR_RETURN(Description description, Describe(object));
  ABSL_ASSIGN_OR_RETURN(std::string storage, read("data/", description.storage_key));
  ABSL_RETURN_IF_ERROR(TakeMemory(std::move(storage), description.offset, description.file));
  return std::move(description.file);
}

// Five pickles: a magic number, a version, facts of the machine, the tensor and its storages' keys.
// Then each storage, after the count of its elements.
absl::StatusOr<TensorFile> ReadLegacy(std::string_view bytes) {
  PickleReader reader;
  std::array<const PickleObject*, 5> parts;
  for (const PickleObject*& part : parts) {
    ABSL_ASSIGN_OR_RETURN(part, reader.Read(bytes, IsAllowed));
  }
  ABSL_ASSIGN_OR_RETURN(Description description, Describe(parts[3]));
  if (parts[4]->items.size() != 1 || parts[4]->items[0]->text != description.storage_key) {
    return Invalid("it holds something other than one tensor");
  }
  uint64_t count = 0;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&count), sizeof count));
  if (count > bytes.size() / description.storage_element_size) return Invalid("it is cut short");
  ABSL_RETURN_IF_ERROR(
      TakeMemory(std::string(bytes.substr(0, count * description.storage_element_size)),
                 description.offset, description.file));
  return std::move(description.file);
}

}  // namespace

absl::Status TakeMemory(std::string storage, int64_t offset, TensorFile& file) {
  const Layout layout = Layout::Of(file.tensor);
  ABSL_RETURN_IF_ERROR(layout.Validate());
  if (layout.Extent() == 0) return absl::OkStatus();
  const int size = Info(file.tensor.dtype()).size;
  const int64_t held = std::ssize(storage) / size;
  if (offset < 0 || offset > held || layout.Extent() > held - offset) {
    return Invalid(
        absl::StrCat("its tensor reaches beyond the ", Counted(held, "element"), " that it holds"));
  }
  storage.erase(0, offset * size);
  storage.resize(layout.Extent() * size);
  file.memory = std::move(storage);
  return absl::OkStatus();
}

absl::StatusOr<TensorFile> ReadTorchFile(std::string_view bytes) {
  constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  if (bytes.empty()) return Invalid("it is empty");
  if (bytes.substr(0, 32).find(kLegacyMagic) != std::string_view::npos) return ReadLegacy(bytes);
  if (!bytes.starts_with("PK")) return Invalid("it is not a file that torch.save wrote");
  absl::StatusOr<TensorFile> file = ReadArchive(bytes);
  if (!file.ok()) return Invalid(file.status().message());
  return file;
}

}  // namespace probe
