#include "cli/terminal/output.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cli/terminal/streams.h"
#include "common/base/text.h"

namespace probe {
namespace {

size_t Characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

void PrintLine(std::string_view line) { WriteOutputLine(Printable(line)); }

void PrintNote(std::string_view line) { WriteErrorLine("probe: " + Printable(line)); }

void PrintColoured(v1::Outcome outcome, std::string_view line) {
  const std::string_view colour = outcome == v1::OUTCOME_FAIL   ? "31"
                                  : outcome == v1::OUTCOME_WARN ? "33"
                                  : outcome == v1::OUTCOME_PASS ? "32"
                                                                : "";
  if (colour.empty() || !WantsColour()) return PrintLine(line);
  const size_t end = std::min(line.find("  "), line.size());
  WriteOutputLine(absl::StrCat("\033[1;", colour, "m", Printable(line.substr(0, end)), "\033[0m",
                               Printable(line.substr(end))));
}

void PrintField(std::string_view label, const std::string& text) {
  if (!text.empty()) Print(absl::StrFormat("      %-7s %s", label, text));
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

std::optional<v1::CallId> ParseId(std::string_view text) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, ':');
  uint32_t rank = 0, attempt = 0;
  uint64_t sequence = 0;
  if (parts.size() != 3 || !absl::SimpleAtoi(parts[0], &rank) ||
      !absl::SimpleAtoi(parts[1], &attempt) || !absl::SimpleAtoi(parts[2], &sequence)) {
    return std::nullopt;
  }
  v1::CallId id;
  id.set_rank(rank);
  id.set_attempt(attempt);
  id.set_sequence(sequence);
  return id;
}

std::string DeviceText(const v1::Environment& environment) {
  return absl::StrCat(
      environment.host(), " ", environment.device(),
      environment.device_name().empty() ? "" : " (" + environment.device_name() + ")");
}

}  // namespace probe
