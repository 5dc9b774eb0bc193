#include "msprobe/dump/sign_files.h"

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "common/base/csv_file.h"
#include "common/base/digest.h"
#include "msprobe/dump/numpy_file_writer.h"

namespace probe {

std::string ParameterStem(std::string_view shown) {
  // Leaves room for a suffix, and for that of a file that is being written.
  constexpr size_t kLongest = 200;
  std::string stem;
  for (const char c : shown) {
    const bool plain =
        absl::ascii_isalnum(c) || c == '_' || (!stem.empty() && absl::StrContains(".:-", c));
    stem += plain ? std::string(1, c) : absl::StrFormat("%%%02X", static_cast<uint8_t>(c));
  }
  if (stem.size() <= kLongest) return stem;
  const std::string digest = absl::BytesToHexString(View(DigestOf(shown)));
  return absl::StrCat(stem.substr(0, kLongest - digest.size() - 1), "~", digest);
}

absl::Status WriteSigns(const std::filesystem::path& folder, std::string_view parameter,
                        v1::DType dtype, std::span<const int64_t> shape,
                        std::string_view elements) {
  const std::string stem = ParameterStem(SpreadsheetText(parameter));
  const auto path = [&](bool bools) {
    return folder / absl::StrCat(stem, bools ? kBoolSignsSuffix : kPackedSignsSuffix);
  };
  ABSL_RETURN_IF_ERROR(MakeFolder(folder));
  std::error_code ignored;
  std::filesystem::remove(path(dtype != v1::DTYPE_BOOL), ignored);
  return WriteFile(path(dtype == v1::DTYPE_BOOL), NumpyFile(dtype, shape, elements));
}

}  // namespace probe
