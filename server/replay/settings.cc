#include "server/replay/settings.h"

#include <algorithm>

#include "common/record/record.h"

namespace probe {

bool ListEntryNames(const std::string& entry, std::string_view bare_api, const std::string& op) {
  return entry == bare_api || OperatorMatches(entry, op);
}

std::optional<std::string> ReplaySettings::Excludes(uint32_t rank, const v1::Call& call) const {
  const auto names_call = [&](const std::string& entry) {
    return ListEntryNames(entry, BareApiName(call), call.op().name().text());
  };
  if (!rank_list.Contains(rank)) return "its rank is not in the server's rank_list";
  if (std::ranges::any_of(black_list, names_call)) return "it is in the server's black_list";
  if (!white_list.empty() && std::ranges::none_of(white_list, names_call)) {
    return "it is not in the server's white_list";
  }
  return std::nullopt;
}

}  // namespace probe
