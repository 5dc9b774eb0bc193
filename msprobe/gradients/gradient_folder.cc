#include "msprobe/gradients/gradient_folder.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/record/record.h"
#include "comparator/analysis/run_source.h"
#include "msprobe/dump/sign_files.h"
#include "msprobe/dump/tensor_file_reader.h"

namespace probe::gradients {
namespace {

namespace fs = std::filesystem;
using Row = std::vector<std::string>;

std::map<uint64_t, fs::path> Numbered(const fs::path& folder, std::string_view prefix,
                                      std::string_view suffix) {
  std::map<uint64_t, fs::path> found;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    const std::string name = at->path().filename();
    std::string_view digits = name;
    uint64_t number = 0;
    if (absl::ConsumePrefix(&digits, prefix) && absl::ConsumeSuffix(&digits, suffix) &&
        absl::SimpleAtoi(digits, &number) && digits == absl::StrCat(number)) {
      found[number] = at->path();
    }
  }
  return found;
}

// Without blank lines.
std::vector<Row> ParseCsv(std::string_view text) {
  absl::ConsumePrefix(&text, "\xef\xbb\xbf");
  std::vector<Row> rows = {Row(1)};
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      if (!quoted && i > 0 && text[i - 1] == '"') rows.back().back() += c;
      quoted = !quoted;
    } else if (!quoted && c == ',') {
      rows.back().emplace_back();
    } else if (!quoted && (c == '\n' || c == '\r')) {
      rows.emplace_back(1);
    } else {
      rows.back().back() += c;
    }
  }
  std::erase(rows, Row(1));
  return rows;
}

// "[4, 8]".
bool ParseShape(std::string_view text, Gradient& gradient) {
  if (!absl::ConsumePrefix(&text, "[") || !absl::ConsumeSuffix(&text, "]")) return false;
  gradient.elements = 1;
  for (const std::string_view part : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    int64_t& size = gradient.shape.emplace_back();
    if (!absl::SimpleAtoi(part, &size) || size < 0 ||
        __builtin_mul_overflow(gradient.elements, size, &gradient.elements)) {
      return false;
    }
  }
  return true;
}

absl::StatusOr<Signs> SignsOf(std::string_view bytes, bool packed, const Gradient& gradient) {
  ABSL_ASSIGN_OR_RETURN(TensorFile file, ReadNumpyFile(bytes));
  const v1::Tensor& tensor = file.tensor;
  const int64_t width = gradient.elements / 8 + (gradient.elements % 8 != 0);
  const bool fits =
      packed
          ? tensor.dtype() == v1::DTYPE_UINT8 && tensor.shape_size() == 2 &&
                (tensor.shape(0) == 1 || tensor.shape(0) == 2) && tensor.shape(1) == width
          : tensor.dtype() == v1::DTYPE_BOOL && std::ranges::equal(tensor.shape(), gradient.shape);
  if (!fits) {
    return absl::InvalidArgumentError(
        absl::StrCat("it holds ", DescribeTensor(tensor.dtype(), tensor.shape()), ", which is not ",
                     packed ? "the bits of " : "", DescribeTensor(v1::DTYPE_BOOL, gradient.shape)));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string elements, ElementsOf(tensor, std::move(file.memory)));
  Signs signs;
  if (packed) {
    signs = {elements.substr(0, width), elements.substr(elements.size() - width)};
    if (tensor.shape(0) == 1) {
      for (char& bits : signs.negative) bits = static_cast<char>(~bits);
    }
    return signs;
  }
  signs.positive.resize(width);
  for (size_t i = 0; i < elements.size(); ++i) {
    signs.positive[i / 8] = static_cast<char>(signs.positive[i / 8] | (elements[i] != 0) << i % 8);
  }
  return signs;
}

}  // namespace

std::map<uint64_t, fs::path> RankFolders(const fs::path& root) {
  return Numbered(root, "rank", "");
}

std::map<uint64_t, fs::path> Summaries(const fs::path& rank) {
  return Numbered(rank, "grad_summary_", ".csv");
}

absl::StatusOr<std::vector<Gradient>> ReadSummary(const fs::path& file) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  const std::vector<Row> rows = ParseCsv(text);
  const auto bad = [&](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat("cannot read ", file.string(), ": ", why...));
  };
  if (rows.empty() || rows[0].size() < 3 || rows[0].front() != "param_name" ||
      rows[0].end()[-2] != "norm" || rows[0].back() != "shape") {
    return bad("its header must begin with param_name and end with norm and shape");
  }
  if (rows[0][1] == "MD5") {
    return absl::FailedPreconditionError(absl::StrCat(
        file.string(), " is of level L0, which keeps no signs; both runs need L1 or L2"));
  }
  std::vector<Gradient> gradients;
  absl::flat_hash_set<std::string> names;
  for (size_t i = 1; i < rows.size(); ++i) {
    const Row& row = rows[i];
    Gradient& gradient = gradients.emplace_back(Gradient{.name = ValidUtf8(row[0])});
    // From the end, since with no bounds msprobe's rows are longer than its header.
    if (row.size() < rows[0].size() || !absl::SimpleAtod(row.end()[-2], &gradient.norm) ||
        !ParseShape(row.back(), gradient)) {
      return bad("row ", i + 1, " does not end with a norm and a shape");
    }
    if (!names.insert(gradient.name).second) return bad(gradient.name, " is there twice");
  }
  return gradients;
}

absl::StatusOr<Signs> ReadSigns(const fs::path& rank, uint64_t step, const Gradient& gradient) {
  const std::string stem = rank / absl::StrCat("step", step) / ParameterStem(gradient.name);
  std::error_code ignored;
  const bool packed = !fs::exists(absl::StrCat(stem, kBoolSignsSuffix), ignored);
  const std::string path = absl::StrCat(stem, packed ? kPackedSignsSuffix : kBoolSignsSuffix);
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  absl::StatusOr<Signs> signs = SignsOf(bytes, packed, gradient);
  if (signs.ok()) return signs;
  return absl::InvalidArgumentError(
      absl::StrCat("cannot read ", path, ": ", signs.status().message()));
}

}  // namespace probe::gradients
