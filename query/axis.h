// One side of a map of ranks and steps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "probe/v1/browse.pb.h"

namespace probe {

// The most rows, and the most columns, of a map of calls.
inline constexpr uint32_t kMaxMapSide = 256;

// Groups neighbouring numbers, equally many to a group but for the last.
class Axis {
 public:
  // `max_groups` is positive.
  Axis(const std::set<uint64_t>& numbers, size_t max_groups) {
    const size_t size = (numbers.size() + max_groups - 1) / max_groups;
    for (size_t i = 0; const uint64_t number : numbers) {
      if (i++ % size == 0) groups_.emplace_back().set_first(number);
      groups_.back().set_last(number);
    }
  }

  // `groups` rise, and do not overlap.
  explicit Axis(const google::protobuf::RepeatedPtrField<v1::Span>& groups)
      : groups_(groups.begin(), groups.end()) {}

  const std::vector<v1::Span>& groups() const { return groups_; }

  std::optional<uint32_t> GroupOf(uint64_t number) const {
    const auto found = std::ranges::lower_bound(groups_, number, {}, &v1::Span::last);
    if (found == groups_.end() || number < found->first()) return std::nullopt;
    return found - groups_.begin();
  }

 private:
  std::vector<v1::Span> groups_;
};

inline bool Within(const v1::Span& span, uint64_t number) {
  return span.first() <= number && number <= span.last();
}

}  // namespace probe
