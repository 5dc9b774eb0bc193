#include <algorithm>
#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/record/dtype.h"
#include "common/record/elements.h"
#include "msprobe/dump/tensor_file_reader.h"

namespace probe {
namespace {

// In a header such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, what stands
// between `before` and the next `after`.
std::optional<std::string_view> Between(std::string_view header, std::string_view before,
                                        char after) {
  const size_t start = header.find(before);
  if (start == std::string_view::npos) return std::nullopt;
  header.remove_prefix(start + before.size());
  return header.substr(0, header.find(after));
}

}  // namespace

std::optional<v1::DType> NumpyDType(std::string_view code) {
  static const auto* const kKinds = new std::map<char, std::string_view>{
      {'f', "float"}, {'i', "int"}, {'u', "uint"}, {'c', "complex"}};
  if (code == "|b1") return v1::DTYPE_BOOL;
  uint16_t size = 0;
  if (uint32_t parsed = 0; code.size() > 2 && absl::SimpleAtoi(code.substr(2), &parsed)) {
    size = std::min<uint32_t>(parsed, UINT16_MAX);
  }
  if (size == 0 || (code[0] != '<' && code[0] != '|') || !kKinds->contains(code[1])) {
    return std::nullopt;
  }
  return DTypeNamed(absl::StrCat(kKinds->at(code[1]), 8 * size));
}

absl::StatusOr<TensorFile> ReadNumpyFile(std::string_view bytes) {
  absl::Status malformed = absl::InvalidArgumentError("it is not a file that numpy.save wrote");
  if (!absl::ConsumePrefix(&bytes, "\x93NUMPY") || bytes.size() < 6) return malformed;
  uint32_t length = 0;
  bytes.remove_prefix(2 + bytes.copy(reinterpret_cast<char*>(&length), bytes[0] == 1 ? 2 : 4, 2));
  if (length > std::min<size_t>(bytes.size(), UINT16_MAX)) return malformed;
  const std::string_view header = bytes.substr(0, length);
  const std::optional<std::string_view> code = Between(header, "'descr': '", '\'');
  const std::optional<std::string_view> sizes = Between(header, "'shape': (", ')');
  if (!code || !sizes) return malformed;
  const std::optional<v1::DType> dtype = NumpyDType(*code);
  if (!dtype) {
    return absl::InvalidArgumentError(
        absl::StrCat("its elements (", code->substr(0, 16), ") are not little-endian numbers"));
  }

  TensorFile file;
  file.tensor.set_dtype(*dtype);
  for (const std::string_view text : absl::StrSplit(*sizes, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(text, file.tensor.mutable_shape()->Add())) return malformed;
  }
  const bool column_major = Between(header, "'fortran_order': ", ',') == "True";
  std::vector<int64_t> shape(file.tensor.shape().begin(), file.tensor.shape().end());
  if (column_major) std::ranges::reverse(shape);
  std::vector<int64_t> strides = RowMajorStrides(shape);
  if (column_major) std::ranges::reverse(strides);
  file.tensor.mutable_strides()->Assign(strides.begin(), strides.end());
  ABSL_RETURN_IF_ERROR(TakeMemory(std::string(bytes.substr(length)), 0, file));
  return file;
}

}  // namespace probe
