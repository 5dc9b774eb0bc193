// Small tools for text that comes from users.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "google/protobuf/generated_enum_reflection.h"

namespace probe {

// `text` with each byte that is not part of valid UTF-8 replaced by '?'.
std::string ValidUtf8(std::string_view text);

// `text` with control characters escaped, so that a terminal shows them and does not obey them.
std::string Printable(std::string_view text);

// The start of an error message, fit for one line of a verdict or a log.
std::string_view FirstLine(std::string_view text);

// Whole-string match in which '*' stands for any run of characters.
bool MatchesPattern(std::string_view pattern, std::string_view text);

// The candidate that `word` is most likely a misspelling of, if any is close.
std::optional<std::string> Nearest(std::string_view word, std::span<const std::string> candidates);

// `word` as one argument of a shell command.
std::string ShellWord(std::string_view word);

// "1,234,567".
std::string WithCommas(uint64_t number);

// "1 call", "2,000 calls".
std::string Counted(uint64_t number, std::string_view noun);

// Three significant digits, with no exponent for everyday sizes: "0.25", "4,100", "1.2e-07".
std::string Brief(double number);

// As Word, for an enum whose type is known only when the program runs.
std::string EnumWord(const google::protobuf::EnumDescriptor* type, int value);

// A protobuf enum value as users read it: CAUSE_LOST_WRITE is "lost_write". Unspecified is "".
template <typename Enum>
std::string Word(Enum value) {
  return EnumWord(google::protobuf::GetEnumDescriptor<Enum>(), value);
}

// The reverse of Word. A hyphen or a space may stand for an underscore.
template <typename Enum>
std::optional<Enum> FromWord(std::string word) {
  for (char& c : word) c = c == '-' || c == ' ' ? '_' : c;
  const auto* type = google::protobuf::GetEnumDescriptor<Enum>();
  for (int i = 1; i < type->value_count(); ++i) {
    const auto value = static_cast<Enum>(type->value(i)->number());
    if (Word(value) == word) return value;
  }
  return std::nullopt;
}

// Every word of `Enum`, joined by commas.
template <typename Enum>
std::string AllWords() {
  const auto* type = google::protobuf::GetEnumDescriptor<Enum>();
  std::string words;
  for (int i = 1; i < type->value_count(); ++i) {
    words += (i > 1 ? ", " : "") + Word(static_cast<Enum>(type->value(i)->number()));
  }
  return words;
}

}  // namespace probe
