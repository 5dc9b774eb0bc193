#include "msprobe/checkpoint/distributed.h"

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/record/layout.h"
#include "msprobe/checkpoint/pickled_values.h"
#include "msprobe/checkpoint/torch_save.h"

namespace probe {
namespace {

// Where the bytes that torch.save wrote of one chunk, or of one plain value, lie.
struct StoredItem {
  std::shared_ptr<const MappedFile> file;
  std::string_view bytes;
  std::vector<int64_t> offsets;
};

struct DistributedValue {
  SavedValue value;  // Its kind is kText if it is no tensor.
  std::vector<StoredItem> items;
};

absl::Status NoMetadata() {
  return absl::InvalidArgumentError("it is not the metadata of a distributed checkpoint");
}

// The keys that the planner joined to make a value's name, by that name.
absl::flat_hash_map<std::string_view, const PickleObject*> PathsIn(const PickleObject& metadata) {
  absl::flat_hash_map<std::string_view, const PickleObject*> paths;
  const PickleObject* planned = metadata.Find("planner_data");
  for (size_t i = 0; planned != nullptr && i < planned->Entries().size(); i += 2) {
    const PickleObject* path = planned->Entries()[i + 1];
    if (!path->items.empty()) paths[planned->Entries()[i]->text] = path;
  }
  return paths;
}

// Takes the dtype and the whole shape from a TensorStorageMetadata.
absl::Status DescribeWhole(const PickleObject& description, SavedValue& value) {
  const PickleObject* properties = description.Find("properties");
  const std::optional<std::vector<int64_t>> shape = IntegersIn(description.Find("size"));
  if (properties == nullptr || properties->state == nullptr || !shape) return NoMetadata();
  // The state is a tuple that begins with the dtype. Early releases have a dict.
  const PickleObject* type = properties->Find("dtype");
  if (type == nullptr && !properties->state->items.empty()) type = properties->state->items[0];
  if (type == nullptr) return NoMetadata();
  const std::optional<v1::DType> dtype = DTypeGlobal(type->text);
  if (!dtype) {
    value.kind = SavedValue::Kind::kUnreadable;
    value.text = "a tensor of the type " + PickledText(*type);
    return absl::OkStatus();
  }
  value.kind = SavedValue::Kind::kTensor;
  value.dtype = *dtype;
  value.shape = *shape;
  return Layout::Of(RowMajorTensor(*dtype, *shape)).Validate();
}

class DistributedFolder {
 public:
  explicit DistributedFolder(std::filesystem::path folder) : folder_(std::move(folder)) {}

  absl::Status AddMetadata(const MappedFile& file) {
    PickleReader reader(kCheckpointPickles);
    std::string_view bytes = file.bytes();
    const absl::StatusOr<const PickleObject*> metadata = reader.Read(bytes);
    ABSL_RETURN_IF_ERROR(file.Blame(metadata.ok() ? AddValues(**metadata) : metadata.status()));
    const PickleObject* places = (*metadata)->Find("storage_data");
    if (places == nullptr) return file.Blame(NoMetadata());
    for (size_t i = 0; i < places->Entries().size(); i += 2) {
      ABSL_RETURN_IF_ERROR(AddItem(file, *places->Entries()[i], *places->Entries()[i + 1]));
    }
    return absl::OkStatus();
  }

  absl::Status MoveTo(Checkpoint& checkpoint) && {
    for (auto& [value, items] : values_) {
      const std::string subject = absl::StrCat("cannot read ", Printable(value.path.back()), " in ",
                                               folder_.string(), ": ");
      if (value.kind == SavedValue::Kind::kText) {
        if (items.empty()) return absl::InvalidArgumentError(subject + "no file holds it");
        ABSL_RETURN_IF_ERROR(AddTorchSave(items[0].file, items[0].bytes, value.path, checkpoint));
        continue;
      }
      value.open = [subject, dtype = value.dtype, shape = value.shape,
                    held = std::move(items)]() -> absl::StatusOr<ElementReader> {
        std::vector<TensorChunk> chunks;
        for (const StoredItem& item : held) {
          ABSL_ASSIGN_OR_RETURN(TensorChunk chunk, ReadTorchChunk(item.file, item.bytes));
          chunks.emplace_back(std::move(chunk)).offsets = item.offsets;
        }
        absl::StatusOr<ElementReader> joined = JoinChunks(dtype, shape, std::move(chunks));
        if (joined.ok()) return joined;
        return absl::InvalidArgumentError(absl::StrCat(subject, joined.status().message()));
      };
      checkpoint.push_back(std::move(value));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status AddValues(const PickleObject& metadata) {
    const PickleObject* described = metadata.Find("state_dict_metadata");
    if (described == nullptr) return NoMetadata();
    const auto paths = PathsIn(metadata);
    for (size_t i = 0; i < described->Entries().size(); i += 2) {
      const PickleObject &name = *described->Entries()[i],
                         &description = *described->Entries()[i + 1];
      if (!positions_.try_emplace(name.text, values_.size()).second) continue;
      SavedValue& value = values_.emplace_back().value;
      const auto path = paths.find(name.text);
      for (const PickleObject* key :
           path == paths.end() ? std::vector{&name} : path->second->items) {
        value.path.push_back(PickledText(*key));
      }
      if (!description.text.ends_with(".BytesStorageMetadata")) {
        ABSL_RETURN_IF_ERROR(DescribeWhole(description, value));
      }
    }
    return absl::OkStatus();
  }

  // Takes a MetadataIndex and its _StorageInfo.
  absl::Status AddItem(const MappedFile& metadata, const PickleObject& index,
                       const PickleObject& place) {
    const PickleObject *name = index.Find("fqn"), *file_name = place.Find("relative_path");
    const PickleObject *offset = place.Find("offset"), *length = place.Find("length");
    if (name == nullptr || file_name == nullptr || offset == nullptr || length == nullptr ||
        !positions_.contains(name->text) || offset->integer < 0 || length->integer < 0) {
      return metadata.Blame(NoMetadata());
    }
    if (const PickleObject* transforms = place.Find("transform_descriptors");
        transforms != nullptr && !transforms->items.empty()) {
      return metadata.Blame(absl::InvalidArgumentError(
          absl::StrCat("it was saved through the extension ", Printable(PickledText(*transforms)),
                       ", which probe cannot undo")));
    }
    std::shared_ptr<const MappedFile>& file = files_[file_name->text];
    if (file == nullptr) {
      const absl::StatusOr<std::filesystem::path> path = FileWithin(folder_, file_name->text);
      ABSL_RETURN_IF_ERROR(metadata.Blame(path.status()));
      ABSL_ASSIGN_OR_RETURN(file, MappedFile::Open(*path));
    }
    if (length->integer > std::ssize(file->bytes()) - offset->integer) {
      return file->Blame(absl::InvalidArgumentError("it is cut short"));
    }
    values_[positions_[name->text]].items.push_back(
        {file, file->bytes().substr(offset->integer, length->integer),
         IntegersIn(index.Find("offset")).value_or(std::vector<int64_t>())});
    return absl::OkStatus();
  }

  const std::filesystem::path folder_;
  std::vector<DistributedValue> values_;
  absl::flat_hash_map<std::string, size_t> positions_;  // In values_, by name.
  absl::flat_hash_map<std::string, std::shared_ptr<const MappedFile>> files_;
};

}  // namespace

absl::Status AddDistributed(const std::vector<std::filesystem::path>& metadata,
                            Checkpoint& checkpoint) {
  DistributedFolder folder(metadata.front().parent_path());
  for (const std::filesystem::path& path : metadata) {
    ABSL_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
    ABSL_RETURN_IF_ERROR(folder.AddMetadata(*file));
  }
  return std::move(folder).MoveTo(checkpoint);
}

}  // namespace probe
