// How the CLI speaks: lines of text that a terminal cannot mistake for commands, and exit statuses.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/completeness/completeness.h"
#include "common/record/verdict_text.h"
#include "probe/v1/query.pb.h"

namespace probe {

void PrintLine(std::string_view line);
void PrintNote(std::string_view line);

// One line on standard output.
template <typename... Parts>
void Print(const Parts&... parts) {
  PrintLine(absl::StrCat(parts...));
}

// One line on standard error, after "probe: ".
template <typename... Parts>
void Note(const Parts&... parts) {
  PrintNote(absl::StrCat(parts...));
}

// A line whose start, up to two spaces, has the outcome's colour where colour is wanted.
void PrintColoured(v1::Outcome outcome, std::string_view line);

// One indented line of a finding; none if `text` is empty.
void PrintField(std::string_view label, const std::string& text);

// Pads every column but the last.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

// "rank:attempt:sequence".
std::string IdText(const v1::CallId& id);
std::optional<v1::CallId> ParseId(std::string_view text);

// "node7 cuda:1 (NVIDIA H100)".
std::string DeviceText(const v1::Environment& environment);

}  // namespace probe
