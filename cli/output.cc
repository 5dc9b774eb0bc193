#include "cli/output.h"

#include <cstdio>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/text.h"

namespace probe {
namespace {

size_t Characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

void PrintLine(std::string_view line) { std::puts(Printable(line).c_str()); }

void PrintNote(std::string_view line) {
  std::fflush(stdout);
  std::fputs(absl::StrCat("probe: ", Printable(line), "\n").c_str(), stderr);
}

void PrintField(std::string_view label, const std::string& text) {
  if (!text.empty()) Print(absl::StrFormat("      %-7s %s", label, text));
}

std::string CauseText(const v1::Verdict& verdict) {
  return absl::StrCat(Spaced(Word(verdict.cause())), verdict.cause_detail().empty() ? "" : ": ",
                      verdict.cause_detail());
}

void PrintTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Characters(row[i]));
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppend(&line, row[i], std::string(widths[i] - Characters(row[i]) + 2, ' '));
    }
    PrintLine(absl::StripTrailingAsciiWhitespace(line));
  }
}

std::string IdText(const v1::CallId& id) {
  return absl::StrCat(id.rank(), ":", id.attempt(), ":", id.sequence());
}

std::string Spaced(std::string word) {
  std::ranges::replace(word, '_', ' ');
  return absl::StrReplaceAll(word, {{"nan ", "NaN "}});
}

std::string DeviceText(const v1::Environment& environment) {
  return absl::StrCat(
      environment.host(), " ", environment.device(),
      environment.device_name().empty() ? "" : " (" + environment.device_name() + ")");
}

}  // namespace probe
