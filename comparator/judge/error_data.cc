#include "comparator/judge/error_data.h"

#include <filesystem>

#include <torch/csrc/jit/serialization/pickle.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/files.h"

namespace probe {
namespace {

constexpr uintmax_t kLeastFreeBytes = uintmax_t{1} << 30;

absl::Status Save(const at::Tensor& tensor, const std::string& path) {
  if (!tensor.defined()) return absl::OkStatus();
  const std::vector<char> bytes = torch::jit::pickle_save(tensor.resolve_conj().resolve_neg());
  return WriteFile(path, {bytes.data(), bytes.size()});
}

}  // namespace

absl::Status SaveErrorData(const Recording& recording, const Examination* examination,
                           const std::string& prefix) {
  const std::filesystem::path folder = std::filesystem::path(prefix).parent_path();
  ABSL_RETURN_IF_ERROR(MakeFolder(folder));
  std::error_code ignored;
  if (std::filesystem::space(folder, ignored).available < kLeastFreeBytes) {
    return absl::ResourceExhaustedError(folder.string() + " has under 1 GiB free");
  }
  int index = 0;
  for (const uint32_t position : recording.operands()) {
    ABSL_RETURN_IF_ERROR(
        Save(recording.at(position), absl::StrCat(prefix, ".input.", index++, ".pt")));
  }
  const auto save = [&](const at::Tensor& tensor, std::string_view side, size_t slot) {
    return Save(tensor, absl::StrCat(prefix, ".output.", side, ".", slot, ".pt"));
  };
  const std::vector<Slot> slots =
      examination != nullptr ? examination->slots() : SlotsOf(recording.call(), 0);
  for (size_t i = 0; i < slots.size(); ++i)
    ABSL_RETURN_IF_ERROR(save(slots[i].In(recording), "device", i));
  if (examination == nullptr) return absl::OkStatus();
  for (const Examined& output : examination->outputs()) {
    ABSL_RETURN_IF_ERROR(save(output.bench, "bench", output.slot));
    ABSL_RETURN_IF_ERROR(
        save(slots[output.slot].In(examination->reference().outputs()), "reference", output.slot));
  }
  return absl::OkStatus();
}

}  // namespace probe
