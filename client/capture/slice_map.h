// Holds a value for each of some slices of one storage. No two of the slices overlap.
#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <ranges>
#include <utility>

namespace probe::capture {

// The bytes of a storage from `begin` up to, and not including, `end`.
struct ByteRange {
  bool Contains(const ByteRange& other) const { return begin <= other.begin && other.end <= end; }
  auto operator<=>(const ByteRange&) const = default;

  int64_t begin = 0;
  int64_t end = 0;
};

// No range may be empty. Not thread-safe.
template <typename Value>
class SliceMap {
 public:
  // The pairs of a range and its value that share a byte with `range`, in order.
  auto Overlapping(ByteRange range) {
    auto first = slices_.lower_bound({range.begin, 0});
    if (first != slices_.begin() && std::prev(first)->first.end > range.begin) --first;
    return std::ranges::subrange(first, slices_.lower_bound({range.end, 0}));
  }

  // Forgets each slice that overlaps `range`, even if only in part.
  void Erase(ByteRange range) {
    const auto overlapping = Overlapping(range);
    slices_.erase(overlapping.begin(), overlapping.end());
  }

  void Replace(ByteRange range, Value value) {
    Erase(range);
    slices_.emplace(range, std::move(value));
  }

  void Clear() { slices_.clear(); }
  size_t size() const { return slices_.size(); }

 private:
  std::map<ByteRange, Value> slices_;
};

}  // namespace probe::capture
