#include "web/request.h"

#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cli/terminal/output.h"
#include "common/config/client_config.h"

namespace probe::ui {
namespace {

// Keeps a mistyped range from filling the memory.
constexpr int64_t kMaxNumbers = 100'000;

absl::Status BadParameter(std::string_view key, std::string_view value, std::string_view wanted) {
  return absl::InvalidArgumentError(
      absl::StrCat(key, " must be ", wanted, ", not \"", value, "\""));
}

std::vector<std::string> ItemsOf(const std::string& list) {
  std::vector<std::string> items = absl::StrSplit(list, ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

template <typename Field>
absl::Status ReadNumbers(const Request& request, const std::string& key, Field& field) {
  for (const std::string& item : ItemsOf(request.Text(key))) {
    const std::optional<Selection::Range> range = Selection::ParseRange(item);
    if (!range ||
        std::cmp_greater(range->last, std::numeric_limits<typename Field::value_type>::max())) {
      return BadParameter(key, item, "numbers or ranges, such as 0,4-6");
    }
    if (range->last - range->first >= kMaxNumbers - field.size()) {
      return BadParameter(key, item, "at most " + Counted(kMaxNumbers, "number"));
    }
    for (int64_t i = 0; i <= range->last - range->first; ++i) field.Add(range->first + i);
  }
  return absl::OkStatus();
}

}  // namespace

std::string Request::Text(const std::string& key) const {
  const auto found = http_.parameters.find(key);
  return found == http_.parameters.end() ? "" : ValidUtf8(found->second);
}

absl::StatusOr<uint64_t> Request::Number(const std::string& key,
                                         std::optional<uint64_t> fallback) const {
  const std::string text = Text(key);
  if (text.empty() && fallback) return *fallback;
  if (uint64_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  return BadParameter(key, text, "a whole number");
}

absl::StatusOr<Subject> Request::Run(const std::string& key) const {
  const std::string name = Text(key);
  if (name.empty()) return BadParameter(key, name, "the name of a run");
  return catalog_.Find(name);
}

absl::StatusOr<v1::Filter> Request::Filter() const {
  v1::Filter filter;
  for (const std::string& word : ItemsOf(Text("verdict"))) {
    const std::optional<v1::Outcome> outcome = FromWord<v1::Outcome>(word);
    if (!outcome) return BadParameter("verdict", word, "among " + AllWords<v1::Outcome>());
    filter.add_outcomes(*outcome);
  }
  for (const std::string& op : ItemsOf(Text("op"))) filter.add_ops(op);
  for (const std::string& part : ItemsOf(Text("module"))) filter.add_modules(part);
  filter.set_name(Text("name"));
  ABSL_RETURN_IF_ERROR(ReadNumbers(*this, "rank", *filter.mutable_ranks()));
  ABSL_RETURN_IF_ERROR(ReadNumbers(*this, "step", *filter.mutable_steps()));
  ABSL_RETURN_IF_ERROR(ReadNumbers(*this, "attempt", *filter.mutable_attempts()));
  return filter;
}

absl::StatusOr<v1::CallId> Request::Id(const std::string& key) const {
  const std::string text = Text(key);
  if (std::optional<v1::CallId> id = ParseId(text)) return *std::move(id);
  return BadParameter(key, text, "a call's id, such as 0:0:512");
}

}  // namespace probe::ui
