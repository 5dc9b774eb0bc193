#include "common/base/quantities.h"

#include <array>
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace probe {
namespace {

constexpr std::string_view kPrefixes = "KMGTP";

struct Quantity {
  double number = 0;
  std::string_view unit;
};

// Takes a number, and the letters that follow it, off the front of `text`.
std::optional<Quantity> TakeQuantity(std::string_view& text) {
  const auto take = [&](auto belongs) {
    text = absl::StripAsciiWhitespace(text);
    const std::string_view taken(text.begin(), std::ranges::find_if_not(text, belongs));
    text.remove_prefix(taken.size());
    return taken;
  };
  Quantity quantity;
  const auto digits = take([](char c) { return absl::ascii_isdigit(c) || c == '.'; });
  if (!absl::SimpleAtod(digits, &quantity.number)) return std::nullopt;
  quantity.unit = take(absl::ascii_isalpha);
  return quantity;
}

std::optional<double> BytesIn(const std::string& unit) {
  if (unit.empty() || unit == "B") return 1;
  const size_t prefix = kPrefixes.find(unit[0]);
  const std::string rest = unit.substr(1);
  if (prefix == std::string::npos) return std::nullopt;
  if (rest == "B") return std::pow(1000, prefix + 1);
  if (rest.empty() || rest == "I" || rest == "IB") return std::pow(1024, prefix + 1);
  return std::nullopt;
}

std::optional<absl::Duration> LengthOf(std::string_view unit) {
  if (unit == "M") return std::nullopt;  // As often a month as a minute.
  constexpr std::array<std::pair<std::string_view, int>, 8> kSeconds = {{{"seconds", 1},
                                                                         {"secs", 1},
                                                                         {"minutes", 60},
                                                                         {"mins", 60},
                                                                         {"hours", 3600},
                                                                         {"hrs", 3600},
                                                                         {"days", 86400},
                                                                         {"weeks", 7 * 86400}}};
  for (const auto& [word, seconds] : kSeconds) {
    if (!unit.empty() && word.starts_with(absl::AsciiStrToLower(unit)))
      return absl::Seconds(seconds);
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<uint64_t> ParseBytes(std::string_view text) {
  std::string_view rest = text;
  const std::optional<Quantity> size = TakeQuantity(rest);
  const std::optional<double> unit =
      size && rest.empty() ? BytesIn(absl::AsciiStrToUpper(size->unit)) : std::nullopt;
  if (!size || !unit || size->number * *unit >= 0x1p63 ||
      (*unit == 1 && size->number != std::floor(size->number))) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", text, "\" is not a size such as 500GiB, 2T or 1.5TB"));
  }
  return static_cast<uint64_t>(size->number * *unit);
}

absl::StatusOr<absl::Duration> ParseAge(std::string_view text) {
  absl::Duration age;
  std::string_view rest = text;
  while (const std::optional<Quantity> part = TakeQuantity(rest)) {
    const std::optional<absl::Duration> unit = LengthOf(part->unit);
    if (!unit) break;
    age += *unit * part->number;
    if (rest.empty() && age > absl::ZeroDuration()) return age;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("\"", text, "\" is not an age such as 7d, 12h or 30min"));
}

std::string BytesText(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  double number = static_cast<double>(bytes) / 1024;
  size_t prefix = 0;
  for (; number >= 1023.5 && prefix + 1 < kPrefixes.size(); ++prefix) number /= 1024;
  return absl::StrFormat("%.*f %ciB", number < 99.95 ? 1 : 0, number, kPrefixes[prefix]);
}

}  // namespace probe
