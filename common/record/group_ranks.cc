#include "common/record/group_ranks.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace probe {

std::vector<uint32_t> GroupRanks(const v1::Collective& collective) {
  constexpr size_t kCutAtBytes = 4096;
  constexpr size_t kMostRanks = 1 << 20;
  const std::string& text = collective.ranks().text();
  if (text.size() == kCutAtBytes) return {};
  std::vector<uint32_t> ranks;
  for (const std::string_view item : absl::StrSplit(text, ',')) {
    const std::vector<std::string_view> parts = absl::StrSplit(item, absl::ByAnyChar("-/"));
    uint32_t first = 0, last = 0, stride = 1;
    if (!absl::SimpleAtoi(parts[0], &first) || !absl::SimpleAtoi(parts[parts.size() / 2], &last) ||
        (parts.size() > 1 && !absl::SimpleAtoi(parts.back(), &stride)) || stride == 0) {
      return {};
    }
    for (uint64_t rank = first; rank <= last; rank += stride) {
      if (ranks.size() == kMostRanks) return {};
      ranks.push_back(rank);
    }
  }
  return ranks;
}

}  // namespace probe
