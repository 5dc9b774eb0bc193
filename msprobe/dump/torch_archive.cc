#include "msprobe/dump/torch_archive.h"

#include <algorithm>
#include <array>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "msprobe/dump/torch_storage.h"

namespace probe {
namespace {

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

bool IsOneOf(std::string_view name, std::span<const std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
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

// The type of the storage that a persistent id describes. Nothing if it describes none.
std::optional<v1::DType> StorageType(const PickleObject& id) {
  const Items& fields = id.items;
  const bool whole = fields.size() == 5 || (fields.size() == 6 && fields[5]->items.empty());
  return id.kind == PickleObject::Kind::kPersistent && whole ? StorageGlobal(fields[1]->text)
                                                             : std::nullopt;
}

bool BeginsAsLegacy(std::string_view bytes) {
  constexpr std::string_view kMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  return bytes.substr(0, 32).find(kMagic) != std::string_view::npos;
}

}  // namespace

bool TorchArchive::Begins(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || BeginsAsLegacy(bytes);
}

absl::StatusOr<std::unique_ptr<TorchArchive>> TorchArchive::Open(std::string_view bytes,
                                                                 const PickleLimits& limits) {
  if (bytes.empty()) return absl::InvalidArgumentError("it is empty");
  if (!Begins(bytes)) return absl::InvalidArgumentError("it is not a file that torch.save wrote");
  std::unique_ptr<TorchArchive> archive(new TorchArchive(limits));
  ABSL_RETURN_IF_ERROR(BeginsAsLegacy(bytes) ? archive->ReadLegacy(bytes)
                                             : archive->ReadZipped(bytes));
  return archive;
}

absl::Status TorchArchive::ReadZipped(std::string_view bytes) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<ZipEntry> entries, ReadZipDirectory(bytes));
  for (const ZipEntry& entry : entries) {
    std::string_view name = entry.name.substr(entry.name.find('/') + 1);  // All lie in one folder.
    if (absl::ConsumePrefix(&name, "data/")) {
      storages_.emplace(name, entry);
    } else if (name == "byteorder" && entry.Contents(bytes.size()).value_or("little") != "little") {
      return absl::InvalidArgumentError("it is big-endian");
    } else if (name == "data.pkl" && root_ == nullptr) {
      ABSL_ASSIGN_OR_RETURN(const std::string pickle, entry.Contents(bytes.size()));
      std::string_view rest = pickle;
      ABSL_ASSIGN_OR_RETURN(root_, reader_.Read(rest));
    }
  }
  return root_ != nullptr ? absl::OkStatus()
                          : absl::InvalidArgumentError("its archive lacks data.pkl");
}

// Five pickles: a magic number, a version, facts of the machine, what was saved, and its storages'
// keys. Then each storage, after the count of its elements.
absl::Status TorchArchive::ReadLegacy(std::string_view bytes) {
  std::array<const PickleObject*, 5> parts;
  for (const PickleObject*& part : parts) {
    ABSL_ASSIGN_OR_RETURN(part, reader_.Read(bytes));
  }
  root_ = parts[3];
  absl::flat_hash_map<std::string_view, size_t> element_sizes;
  for (const PickleObject& id : reader_.objects()) {
    if (const auto type = StorageType(id)) element_sizes[id.items[2]->text] = Info(*type).size;
  }
  for (const PickleObject* key : parts[4]->items) {
    const size_t size = element_sizes[key->text];
    if (size == 0) return absl::InvalidArgumentError("it has a storage of an unknown type");
    uint64_t count = 0;
    const size_t taken = bytes.copy(reinterpret_cast<char*>(&count), sizeof count);
    bytes.remove_prefix(taken);
    if (taken < sizeof count || count > bytes.size() / size) {
      return absl::InvalidArgumentError("it is cut short");
    }
    storages_[key->text] = {.stored = bytes.substr(0, count * size), .size = count * size};
    bytes.remove_prefix(count * size);
  }
  return absl::OkStatus();
}

absl::StatusOr<ZipEntry> TorchArchive::Storage(const std::string& key) const {
  const auto found = storages_.find(key);
  if (found != storages_.end()) return found->second;
  return absl::InvalidArgumentError("it lacks the storage data/" + Printable(ValidUtf8(key)));
}

absl::StatusOr<std::optional<PickledTensor>> TensorIn(const PickleObject& object) {
  const bool wrapped = IsOneOf(object.text, kWrappers) && !object.items.empty();
  const PickleObject& call = wrapped ? *object.items[0] : object;
  const bool typed = call.text == kFromType && call.items.size() > 2;
  const std::string& builder = typed ? call.items[0]->text : call.text;
  const Items& arguments = typed ? call.items[2]->items : call.items;
  if (call.kind != PickleObject::Kind::kCall || !IsOneOf(builder, kBuilders) ||
      arguments.size() < 4)
    return std::nullopt;
  const std::optional<v1::DType> stored = StorageType(*arguments[0]);
  const auto shape = IntegersIn(arguments[2]), strides = IntegersIn(arguments[3]);
  if (!stored || arguments[1]->kind != PickleObject::Kind::kInteger || !shape || !strides) {
    return absl::InvalidArgumentError("its tensor is malformed");
  }
  const Items& storage = arguments[0]->items;
  PickledTensor pickled{.storage_key = storage[2]->text, .offset = arguments[1]->integer};
  v1::Tensor& tensor = pickled.tensor;
  tensor.set_dtype(*stored);
  tensor.mutable_shape()->Assign(shape->begin(), shape->end());
  tensor.mutable_strides()->Assign(strides->begin(), strides->end());
  tensor.mutable_device()->set_text(ValidUtf8(storage[3]->text));
  // After requires_grad and the hooks may come a dtype, and a dict of the lazy bits.
  for (size_t i = 6; i < arguments.size(); ++i) {
    const PickleObject& argument = *arguments[i];
    if (argument.kind == PickleObject::Kind::kGlobal) {
      tensor.set_dtype(DTypeGlobal(argument.text).value_or(v1::DTYPE_UNSPECIFIED));
    }
    if (const PickleObject* bit = argument.Find("conj")) tensor.set_conjugate(bit->integer != 0);
    if (const PickleObject* bit = argument.Find("neg")) tensor.set_negative(bit->integer != 0);
  }
  if (tensor.dtype() == v1::DTYPE_UNSPECIFIED) return std::nullopt;
  return pickled;
}

bool IsGlobalOfTensor(std::string_view global) {
  return IsOneOf(global, kBuilders) || IsOneOf(global, kWrappers) ||
         IsOneOf(global, kOtherGlobals) || DTypeGlobal(global) || StorageGlobal(global);
}

std::optional<v1::DType> DTypeGlobal(std::string_view global) {
  return absl::ConsumePrefix(&global, "torch.") ? DTypeNamed(global) : std::nullopt;
}

std::optional<std::vector<int64_t>> IntegersIn(const PickleObject* tuple) {
  if (tuple == nullptr) return std::nullopt;
  if (tuple->text == "torch.Size" && tuple->items.size() == 1) tuple = tuple->items[0];
  if (tuple->kind != PickleObject::Kind::kSequence || tuple->items.size() > kMaxDimensions)
    return std::nullopt;
  std::vector<int64_t> integers;
  for (const PickleObject* item : tuple->items) {
    if (item->kind != PickleObject::Kind::kInteger) return std::nullopt;
    integers.push_back(item->integer);
  }
  return integers;
}

}  // namespace probe
