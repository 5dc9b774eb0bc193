#include "msprobe/checkpoint/checkpoint_files.h"

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/operators/operator_name.h"
#include "msprobe/checkpoint/distributed.h"
#include "msprobe/checkpoint/safetensors.h"
#include "msprobe/checkpoint/torch_save.h"
#include "msprobe/dump/torch_archive.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

bool NameEnds(const fs::path& path, std::string_view end) {
  return path.filename().string().ends_with(end);
}

// The files of a folder that make up its checkpoint, or that list the rest. Empty if it has none.
Paths CheckpointIn(const fs::path& folder) {
  std::error_code error;
  for (const char* name :
       {".metadata", "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
        "pytorch_model.bin.index.json", "adapter_model.bin"}) {
    if (fs::exists(folder / name, error)) return {folder / name};
  }
  std::set<fs::path> all;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    all.insert(at->path());
  }
  for (const std::string_view end : {".metadata", ".index.json", ".safetensors"}) {
    Paths found;
    std::ranges::copy_if(all, std::back_inserter(found),
                         [&](const fs::path& path) { return NameEnds(path, end); });
    if (!found.empty()) return found;
  }
  // The metadata is written last, so a save that was cut off has none.
  const auto is_data = [](const fs::path& path) { return NameEnds(path, ".distcp"); };
  return std::ranges::any_of(all, is_data) ? Paths{folder / ".metadata"} : Paths();
}

absl::Status AddWeightFiles(const Paths& paths, Checkpoint& checkpoint) {
  std::vector<std::shared_ptr<const MappedFile>> safetensors;
  for (const fs::path& path : paths) {
    ABSL_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
    const std::string_view bytes = file->bytes();
    if (BeginsAsSafetensors(bytes)) {
      safetensors.push_back(file);
    } else if (TorchArchive::Begins(bytes)) {
      ABSL_RETURN_IF_ERROR(AddTorchSave(file, bytes, {}, checkpoint));
    } else {
      return file->Blame(absl::InvalidArgumentError(
          bytes.starts_with("version https://git-lfs")
              ? "it is only a pointer of Git LFS; run git lfs pull"
              : "it is neither in the safetensors format nor a file that torch.save wrote"));
    }
  }
  return AddSafetensors(safetensors, checkpoint);
}

// An index is a JSON file whose "weight_map" gives the file of each tensor.
absl::Status AddIndexed(const fs::path& path, Checkpoint& checkpoint) {
  ABSL_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  const auto refuse = [&](const auto&... words) {
    return file->Blame(absl::InvalidArgumentError(absl::StrCat(words...)));
  };
  const auto index = nlohmann::json::parse(file->bytes(), nullptr, /*allow_exceptions=*/false);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object()) return refuse("it is no JSON with a weight_map");
  std::set<fs::path> shards;
  std::set<std::string> missing;
  for (const auto& [name, shard] : map->items()) {
    if (!shard.is_string()) return refuse("it names no file for ", Printable(name));
    const absl::StatusOr<fs::path> within =
        FileWithin(path.parent_path(), shard.get<std::string>());
    ABSL_RETURN_IF_ERROR(file->Blame(within.status()));
    shards.insert(*within);
    missing.insert(name);
  }
  ABSL_RETURN_IF_ERROR(AddWeightFiles({shards.begin(), shards.end()}, checkpoint));
  for (const SavedValue& value : checkpoint) {
    if (!value.path.empty()) missing.erase(value.path.front());
  }
  if (missing.empty()) return absl::OkStatus();
  return refuse("it lists ", Printable(*missing.begin()), ", which none of its files holds");
}

}  // namespace

bool IsCheckpoint(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return !CheckpointIn(path).empty();
  if (!fs::is_regular_file(path, error)) return false;
  if (NameEnds(path, ".metadata") || NameEnds(path, ".index.json") ||
      IsOneOf(path.extension().string(), {".safetensors", ".pt", ".pth", ".bin", ".ckpt"})) {
    return true;
  }
  const auto file = MappedFile::Open(path);
  return file.ok() &&
         (BeginsAsSafetensors((*file)->bytes()) || TorchArchive::Begins((*file)->bytes()));
}

absl::StatusOr<Checkpoint> OpenCheckpoint(const fs::path& path) {
  std::error_code error;
  const Paths files = fs::is_directory(path, error) ? CheckpointIn(path) : Paths{path};
  if (files.empty()) {
    return absl::NotFoundError(absl::StrCat(
        "there is no checkpoint in ", path.string(),
        ": it has no .metadata, safetensors file, index or pytorch_model.bin; name a file in it"));
  }
  Checkpoint checkpoint;
  if (NameEnds(files[0], ".metadata")) {
    ABSL_RETURN_IF_ERROR(AddDistributed(files, checkpoint));
  } else if (!NameEnds(files[0], ".index.json")) {
    ABSL_RETURN_IF_ERROR(AddWeightFiles(files, checkpoint));
  } else if (files.size() == 1) {
    ABSL_RETURN_IF_ERROR(AddIndexed(files[0], checkpoint));
  } else {
    return absl::InvalidArgumentError(
        absl::StrCat(path.string(), " has several indexes; name one, such as ", files[0].string()));
  }
  return checkpoint;
}

}  // namespace probe
