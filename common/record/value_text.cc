#include "common/record/value_text.h"

#include <charconv>
#include <cmath>
#include <span>

#include "absl/strings/str_cat.h"
#include "common/record/dtype.h"

namespace probe {
namespace {

std::string NameAt(std::span<const std::string_view> names, int number) {
  return static_cast<size_t>(number) < names.size() ? std::string(names[number])
                                                    : absl::StrCat(number);
}

}  // namespace

std::optional<std::string> PlainText(const v1::Value& value) {
  switch (value.kind_case()) {
    case v1::Value::kInteger:
      return absl::StrCat(value.integer());
    case v1::Value::kText:
      return value.text().text();
    case v1::Value::kDtype:
      return absl::StrCat("torch.", Info(value.dtype()).name);
    case v1::Value::kDevice:
      return value.device().text();
    case v1::Value::kLayout:
      return NameAt(kLayouts, value.layout());
    case v1::Value::kMemoryFormat:
      return NameAt(kMemoryFormats, value.memory_format());
    default:
      return std::nullopt;
  }
}

std::string DTypeText(const v1::Tensor& tensor) {
  if (tensor.has_other_dtype()) return tensor.other_dtype().text();
  return absl::StrCat(tensor.type().text() == kNumpyArray ? "" : "torch.",
                      Info(tensor.dtype()).name);
}

std::string PythonReal(double value) {
  if (std::isnan(value)) return "nan";
  const double size = std::abs(value);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 40> digits;
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), value, format).ptr);
  if (fixed && value == std::trunc(value)) text += ".0";
  return text;
}

}  // namespace probe
