#include "server/shard/filter.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/record/record.h"

namespace probe {
namespace {

template <typename List, typename Test>
bool EmptyOrAny(const List& list, Test test) {
  return list.empty() || std::ranges::any_of(list, test);
}

template <typename List, typename Value>
bool EmptyOrHas(const List& list, Value value) {
  return list.empty() || std::ranges::find(list, value) != list.end();
}

// In lower case, and without underscores.
std::string Folded(std::string_view text) {
  std::string folded = absl::AsciiStrToLower(text);
  std::erase(folded, '_');
  return folded;
}

// A word begins or ends at `at`. Those of "avg_pool2d" are "avg", "pool" and "2d".
bool IsWordEdge(std::string_view name, size_t at) {
  if (at == 0 || at == name.size()) return true;
  const char before = name[at - 1], after = name[at];
  return !absl::ascii_isalnum(before) || !absl::ascii_isalnum(after) ||
         (absl::ascii_isalpha(before) && absl::ascii_isdigit(after)) ||
         (absl::ascii_islower(before) && absl::ascii_isupper(after));
}

// `words` has been folded.
bool HasWords(std::string_view name, std::string_view words) {
  for (size_t first = 0; first < name.size() && !words.empty(); ++first) {
    if (!IsWordEdge(name, first)) continue;
    size_t at = first, matched = 0;
    for (; at < name.size() && matched < words.size(); ++at) {
      if (name[at] == '_') continue;
      if (absl::ascii_tolower(name[at]) != words[matched]) break;
      ++matched;
    }
    if (matched == words.size() && IsWordEdge(name, at)) return true;
  }
  return false;
}

}  // namespace

bool ChoosesOperator(std::string_view item, std::string_view op) {
  if (absl::ConsumePrefix(&item, "~")) {
    return absl::StrContains(item, '*') ? OperatorMatches(Folded(item), Folded(op))
                                        : HasWords(op.substr(0, op.find('.')), Folded(item));
  }
  if (OperatorMatches(item, op)) return true;
  return absl::ConsumeSuffix(&item, "*") && absl::StripPrefix(item, "*") == OperatorName(op).space;
}

bool ChoosesModule(std::string_view item, std::string_view module) {
  return absl::StrContains(module, item) ||
         (absl::ConsumePrefix(&item, "~") && !Folded(item).empty() &&
          absl::StrContains(Folded(module), Folded(item)));
}

bool Matches(const v1::Filter& filter, const v1::Result& result) {
  return AdmitsOutcome(filter, result.verdict().outcome()) && AdmitsStep(filter, result.step()) &&
         AdmitsAttempt(filter, result.id().rank(), result.id().attempt()) &&
         (filter.name().empty() || filter.name() == result.name() ||
          filter.name() == result.api()) &&
         EmptyOrAny(filter.ops(),
                    [&](const auto& op) { return ChoosesOperator(op, result.op()); }) &&
         EmptyOrAny(filter.modules(),
                    [&](const auto& part) { return ChoosesModule(part, result.module()); });
}

bool AdmitsOutcome(const v1::Filter& filter, v1::Outcome outcome) {
  return EmptyOrHas(filter.outcomes(), int{outcome});
}

bool AdmitsStep(const v1::Filter& filter, uint64_t step) {
  return EmptyOrHas(filter.steps(), step);
}

bool AdmitsAttempt(const v1::Filter& filter, uint32_t rank, uint32_t attempt) {
  return EmptyOrHas(filter.ranks(), rank) && EmptyOrHas(filter.attempts(), attempt);
}

bool FitsTallies(const v1::Filter& filter) {
  return filter.steps().empty() && filter.modules().empty() && filter.name().empty();
}

}  // namespace probe
