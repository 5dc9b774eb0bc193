#include "msprobe/checkpoint/safetensors.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "msprobe/checkpoint/chunks.h"

namespace probe {
namespace {

constexpr size_t kLengthBytes = 8;
constexpr uint64_t kMostHeaderBytes = 100'000'000;  // The format's own limit.
constexpr uint64_t kMostIndex = uint64_t{1} << 56;

constexpr auto kSafetensorsTypes = std::to_array<std::pair<std::string_view, v1::DType>>({
    {"BOOL", v1::DTYPE_BOOL},
    {"U8", v1::DTYPE_UINT8},
    {"I8", v1::DTYPE_INT8},
    {"U16", v1::DTYPE_UINT16},
    {"I16", v1::DTYPE_INT16},
    {"U32", v1::DTYPE_UINT32},
    {"I32", v1::DTYPE_INT32},
    {"U64", v1::DTYPE_UINT64},
    {"I64", v1::DTYPE_INT64},
    {"F16", v1::DTYPE_FLOAT16},
    {"BF16", v1::DTYPE_BFLOAT16},
    {"F32", v1::DTYPE_FLOAT32},
    {"F64", v1::DTYPE_FLOAT64},
    {"C64", v1::DTYPE_COMPLEX64},
    {"F8_E4M3", v1::DTYPE_FLOAT8_E4M3FN},
    {"F8_E5M2", v1::DTYPE_FLOAT8_E5M2},
    {"F8_E4M3FNUZ", v1::DTYPE_FLOAT8_E4M3FNUZ},
    {"F8_E5M2FNUZ", v1::DTYPE_FLOAT8_E5M2FNUZ},
    {"F8_E8M0", v1::DTYPE_FLOAT8_E8M0FNU},
});

// Null, as JSON has it, if `object` is no object or lacks the key.
const nlohmann::json& MemberOf(const nlohmann::json& object, const std::string& key) {
  static const auto* const kNull = new nlohmann::json;
  const auto found = object.find(key);
  return found == object.end() ? *kNull : *found;
}

std::optional<std::vector<int64_t>> IndicesIn(const nlohmann::json& list) {
  if (!list.is_array()) return std::nullopt;
  std::vector<int64_t> indices;
  for (const nlohmann::json& item : list) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > kMostIndex) return std::nullopt;
    indices.push_back(item.get<int64_t>());
  }
  return indices;
}

// The tensors of some files, as their chunks come to light.
class SafetensorsSet {
 public:
  absl::Status Add(const std::shared_ptr<const MappedFile>& file) {
    const std::string_view bytes = file->bytes();
    uint64_t length = 0;
    bytes.copy(reinterpret_cast<char*>(&length), kLengthBytes);
    if (!BeginsAsSafetensors(bytes) || length > kMostHeaderBytes) {
      return absl::InvalidArgumentError("it is not in the safetensors format");
    }
    if (length > bytes.size() - kLengthBytes) return absl::InvalidArgumentError("it is cut short");
    const auto header = nlohmann::json::parse(bytes.substr(kLengthBytes, length), nullptr,
                                              /*allow_exceptions=*/false);
    if (!header.is_object()) return absl::InvalidArgumentError("its header is damaged");
    const nlohmann::json& sharding =
        MemberOf(MemberOf(header, "__metadata__"), "DCP_SHARDING_INFO");
    const auto places =
        nlohmann::json::parse(sharding.is_string() ? sharding.get<std::string>() : "{}", nullptr,
                              /*allow_exceptions=*/false);
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") continue;
      TensorChunk chunk{.memory = bytes.substr(kLengthBytes + length), .file = file};
      const auto offsets = IndicesIn(MemberOf(MemberOf(places, name), "saved_offsets"));
      if (const absl::Status added = AddChunk(name, entry, offsets, std::move(chunk));
          !added.ok()) {
        return absl::InvalidArgumentError(absl::StrCat(Printable(name), " ", added.message()));
      }
    }
    file->Release(bytes);
    return absl::OkStatus();
  }

  void MoveTo(Checkpoint& checkpoint) && {
    for (auto& [value, chunks] : tensors_) {
      value.open = [name = value.path[0], dtype = value.dtype, shape = value.shape,
                    held = std::move(chunks)]() -> absl::StatusOr<ElementReader> {
        absl::StatusOr<ElementReader> joined = JoinChunks(dtype, shape, held);
        if (joined.ok()) return joined;
        return held.front().file->Blame(absl::InvalidArgumentError(
            absl::StrCat(Printable(name), ": ", joined.status().message())));
      };
      checkpoint.push_back(std::move(value));
    }
  }

 private:
  // `chunk` comes with all the file's data as its memory.
  absl::Status AddChunk(const std::string& name, const nlohmann::json& entry,
                        const std::optional<std::vector<int64_t>>& offsets, TensorChunk chunk) {
    const auto shape = IndicesIn(MemberOf(entry, "shape"));
    const auto span = IndicesIn(MemberOf(entry, "data_offsets"));
    const nlohmann::json& type = MemberOf(entry, "dtype");
    if (!shape || !span || span->size() != 2 || (*span)[0] > (*span)[1] || !type.is_string() ||
        (offsets && offsets->size() != shape->size())) {
      return absl::InvalidArgumentError("has a damaged entry in the header");
    }
    if ((*span)[1] > std::ssize(chunk.memory)) return absl::InvalidArgumentError("is cut short");
    const auto [position, added] = positions_.try_emplace(name, tensors_.size());
    if (!added && !offsets) return absl::InvalidArgumentError("is in another of the files too");
    if (added) tensors_.emplace_back(SavedValue{.path = {name}}, std::vector<TensorChunk>());
    auto& [value, chunks] = tensors_[position->second];

    const auto& type_name = type.get_ref<const std::string&>();
    const auto known = std::ranges::find(kSafetensorsTypes, type_name,
                                         &std::pair<std::string_view, v1::DType>::first);
    if (known == kSafetensorsTypes.end()) {
      value.kind = SavedValue::Kind::kUnreadable;
      value.text = "a tensor of the type " + type_name;
      return absl::OkStatus();
    }
    chunk.tensor = RowMajorTensor(known->second, *shape);
    chunk.memory = chunk.memory.substr((*span)[0], (*span)[1] - (*span)[0]);
    chunk.offsets = offsets.value_or(std::vector<int64_t>(shape->size()));
    const Layout layout = Layout::Of(chunk.tensor);
    if (!layout.Validate().ok() ||
        layout.ElementCount() * Info(known->second).size != std::ssize(chunk.memory)) {
      return absl::InvalidArgumentError("has a shape that does not fit its bytes");
    }
    // No file says how large the whole tensor is.
    value.kind = SavedValue::Kind::kTensor;
    value.dtype = known->second;
    value.shape.resize(shape->size());
    for (size_t d = 0; d < shape->size(); ++d) {
      value.shape[d] = std::max(value.shape[d], chunk.offsets[d] + (*shape)[d]);
    }
    chunks.push_back(std::move(chunk));
    return Layout::Of(RowMajorTensor(value.dtype, value.shape)).Validate();
  }

  std::vector<std::pair<SavedValue, std::vector<TensorChunk>>> tensors_;
  absl::flat_hash_map<std::string, size_t> positions_;  // In tensors_.
};

}  // namespace

bool BeginsAsSafetensors(std::string_view bytes) {
  // The header's length comes first, and is far below 2^32.
  return bytes.size() > kLengthBytes && bytes.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

absl::Status AddSafetensors(const std::vector<std::shared_ptr<const MappedFile>>& files,
                            Checkpoint& checkpoint) {
  SafetensorsSet set;
  for (const auto& file : files) ABSL_RETURN_IF_ERROR(file->Blame(set.Add(file)));
  std::move(set).MoveTo(checkpoint);
  return absl::OkStatus();
}

}  // namespace probe
