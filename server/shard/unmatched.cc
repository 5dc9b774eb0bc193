#include "server/shard/unmatched.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/shard/filter.h"

namespace probe {
namespace {

// "linear" for "Functional.linear.0.forward".
std::string_view BareApiOf(const v1::Result& result) {
  const std::vector<std::string_view> parts = absl::StrSplit(result.api(), '.');
  return parts.size() < 3 ? "" : parts[parts.size() - 3];
}

}  // namespace

FilterMatches::FilterMatches(const v1::Filter& filter) : filter_(filter) {
  for (const std::string& op : filter.ops()) {
    waiting_.emplace_back("--op " + op, v1::Filter()).second.add_ops(op);
  }
  for (const std::string& module : filter.modules()) {
    waiting_.emplace_back("--module " + module, v1::Filter()).second.add_modules(module);
  }
}

void FilterMatches::See(const v1::Result& call) {
  if (!filter_.steps().empty()) steps_.Add(call.step(), call.step());
  std::erase_if(waiting_, [&](const auto& entry) { return Matches(entry.second, call); });
}

std::vector<std::string> FilterMatches::Unmatched(const Attempts& attempts) const {
  std::vector<std::string> entries = UnmatchedSteps(filter_, steps_, attempts);
  for (const auto& [text, filter] : waiting_) entries.push_back(text);
  return entries;
}

absl::StatusOr<v1::GetSummaryResponse::Lists> UnmatchedLists(const StoreReader& reader,
                                                             uint32_t run,
                                                             ReplaySettings settings) {
  const auto any_left = [&] {
    return !settings.white_list.empty() || !settings.black_list.empty();
  };
  const auto see = [&](const v1::Result& call) {
    const auto names = [&](const std::string& entry) {
      return ListEntryNames(entry, BareApiOf(call), call.op());
    };
    std::erase_if(settings.white_list, names);
    std::erase_if(settings.black_list, names);
    return any_left();
  };
  // The tallies are few, and have a call of every operator, but not of every API.
  bool filtered = false;
  if (any_left()) {
    ABSL_RETURN_IF_ERROR(reader.database().Scan(
        keys::Prefix(keys::Table::kTally, run), "",
        [&](auto, std::string_view value) -> absl::StatusOr<bool> {
          ABSL_ASSIGN_OR_RETURN(const auto tally, ParseStored<stored::Tally>(value));
          filtered = filtered || tally.first().verdict().skip() == v1::SKIP_FILTERED;
          return see(tally.first());
        }));
  }
  // A white list that left nothing out has cost no check.
  if (!filtered) settings.white_list.clear();
  if (any_left()) {
    ABSL_RETURN_IF_ERROR(reader.database().Scan(
        keys::Prefix(keys::Table::kResult, run), "",
        [&](auto, std::string_view value) -> absl::StatusOr<bool> {
          ABSL_ASSIGN_OR_RETURN(const auto result, ParseStored<v1::Result>(value));
          return see(result);
        }));
  }
  v1::GetSummaryResponse::Lists lists;
  lists.mutable_white_list()->Assign(settings.white_list.begin(), settings.white_list.end());
  lists.mutable_black_list()->Assign(settings.black_list.begin(), settings.black_list.end());
  return lists;
}

}  // namespace probe
