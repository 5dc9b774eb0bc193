#include "msprobe/dump/tensor_folder.h"

#include <algorithm>
#include <climits>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/files.h"
#include "msprobe/dump/torch_file_writer.h"

namespace probe {
namespace {

// libzip adds a suffix to the name while it writes.
constexpr size_t kLongestName = NAME_MAX - 15;

bool IsSafe(std::string_view name) {
  const auto safe = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '-';
  };
  return name.size() <= kLongestName && name[0] != '.' && name[0] != '-' &&
         name.find("..") == std::string_view::npos && std::ranges::all_of(name, safe);
}

}  // namespace

absl::Status TensorFolder::Create() {
  if (!exists_) ABSL_RETURN_IF_ERROR(MakeFolder(path_));
  exists_ = true;
  return absl::OkStatus();
}

absl::StatusOr<std::string> TensorFolder::Write(std::span<const std::string> place,
                                                const v1::Tensor& tensor, ChunkSource chunks) {
  ABSL_RETURN_IF_ERROR(Create());
  const Digest owner = DigestOf(absl::StrJoin(place, "\xff"));
  const std::string stem = absl::StrJoin(place, ".");
  std::string name = stem + ".pt";
  if (!IsSafe(name) || owners_.try_emplace(DigestOf(name), owner).first->second != owner) {
    name = absl::StrCat(absl::StrReplaceAll(SafeFileName(stem), {{"..", "__"}}), "-",
                        absl::BytesToHexString(View(owner)), ".pt");
  }
  ABSL_RETURN_IF_ERROR(WriteTorchFile(path_ / name, tensor, chunks));
  return name;
}

}  // namespace probe
