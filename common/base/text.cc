#include "common/base/text.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include <utf8_validity.h>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "google/protobuf/descriptor.h"

namespace probe {
namespace {

// Copies `text`. Each run of valid UTF-8 goes through `valid`, and each other byte through
// `invalid`.
std::string Rewritten(std::string_view text, absl::FunctionRef<std::string(std::string_view)> valid,
                      absl::FunctionRef<std::string(char)> invalid) {
  std::string out;
  while (true) {
    const size_t length = utf8_range::SpanStructurallyValid(text);
    out += valid(text.substr(0, length));
    if (length == text.size()) return out;
    out += invalid(text[length]);
    text.remove_prefix(length + 1);
  }
}

std::string Escaped(char byte) { return absl::StrFormat("\\x%02x", static_cast<uint8_t>(byte)); }

// Of the control characters, those from U+0080 to U+009F take two bytes, the first of them 0xc2.
std::string WithControlsEscaped(std::string_view valid) {
  std::string shown;
  for (size_t i = 0; i < valid.size(); ++i) {
    const bool wide = valid[i] == '\xc2' && static_cast<uint8_t>(valid[i + 1]) < 0xa0;
    if (wide || absl::ascii_iscntrl(valid[i])) {
      shown += Escaped(valid[wide ? ++i : i]);
    } else {
      shown += valid[i];
    }
  }
  return shown;
}

// Insertions, deletions, substitutions and swaps of neighbours each cost one.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older, previous, row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older = previous;
    previous = row;
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t cost = absl::ascii_tolower(a[i - 1]) == absl::ascii_tolower(b[j - 1]) ? 0 : 1;
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, previous[j - 1] + cost});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string ValidUtf8(std::string_view text) {
  return Rewritten(
      text, [](std::string_view valid) { return std::string(valid); }, [](char) { return "?"; });
}

std::string Printable(std::string_view text) {
  return Rewritten(text, WithControlsEscaped, Escaped);
}

std::string_view FirstLine(std::string_view text) {
  return text.substr(0, std::min<size_t>(text.find('\n'), 400));
}

bool MatchesPattern(std::string_view pattern, std::string_view text) {
  size_t p = 0, t = 0, star = std::string_view::npos, resume = 0;
  while (t < text.size()) {
    if (p < pattern.size() && pattern[p] == '*') {
      star = p++;
      resume = t;
    } else if (p < pattern.size() && pattern[p] == text[t]) {
      ++p, ++t;
    } else if (star != std::string_view::npos) {
      p = star + 1;
      t = ++resume;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', p) == std::string_view::npos;
}

std::optional<std::string> Nearest(std::string_view word, std::span<const std::string> candidates) {
  std::optional<std::string> nearest;
  size_t least = std::max<size_t>(2, word.size() / 3) + 1;
  for (const std::string& candidate : candidates) {
    if (const size_t distance = EditDistance(word, candidate); distance < least) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

std::string ShellWord(std::string_view word) {
  const bool plain = !word.empty() && std::ranges::all_of(word, [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_-.:/@", c);
  });
  return plain ? std::string(word) : "'" + absl::StrReplaceAll(word, {{"'", "'\\''"}}) + "'";
}

std::string WithCommas(uint64_t number) {
  if (number < 1000) return absl::StrCat(number);
  return absl::StrFormat("%s,%03d", WithCommas(number / 1000), number % 1000);
}

std::string Counted(uint64_t number, std::string_view noun) {
  return absl::StrCat(WithCommas(number), " ", noun, number == 1 ? "" : "s");
}

std::string Brief(double number) {
  if (std::isnan(number)) return "nan";
  if (number >= 999.5 && number < 1e7) return WithCommas(std::llround(number));
  return absl::StrFormat("%.3g", number);
}

std::string EnumWord(const google::protobuf::EnumDescriptor* type, int value) {
  if (value == 0) return "";
  const auto* found = type->FindValueByNumber(value);
  if (found == nullptr) return absl::StrCat(value);
  const size_t prefix = type->value(0)->name().size() - std::string_view("UNSPECIFIED").size();
  return absl::AsciiStrToLower(found->name().substr(prefix));
}

}  // namespace probe
