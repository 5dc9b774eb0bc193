#include "msprobe/dump/json_text.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "common/record/value_text.h"

namespace probe {

void JsonText::NewLine() {
  text_ += '\n';
  text_.append(depth_, ' ');
}

void JsonText::Raw(std::string_view text) {
  if (!std::exchange(continues_line_, false)) {
    if (!container_empty_) text_ += ',';
    NewLine();
  }
  container_empty_ = false;
  text_ += text;
}

void JsonText::Open(char bracket) {
  Raw({&bracket, 1});
  ++depth_;
  container_empty_ = true;
}

void JsonText::Close(char bracket) {
  --depth_;
  if (!std::exchange(container_empty_, false)) NewLine();
  text_ += bracket;
}

JsonText& JsonText::Key(std::string_view key) {
  String(key);
  text_ += ": ";
  continues_line_ = true;
  return *this;
}

void JsonText::Integer(int64_t value) { Raw(absl::AlphaNum(value).Piece()); }

void JsonText::Real(double value) {
  if (std::isnan(value)) return Raw("NaN");
  if (std::isinf(value)) return Raw(value > 0 ? "Infinity" : "-Infinity");
  Raw(PythonReal(value));
}

void JsonText::String(std::string_view text) {
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (!std::ranges::all_of(text, plain)) {
    return Raw(nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true,
                                         nlohmann::json::error_handler_t::replace));
  }
  Raw("\"");
  text_ += text;
  text_ += '"';
}

}  // namespace probe
