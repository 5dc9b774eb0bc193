#include "comparator/judge/call_parts.h"

#include "absl/container/flat_hash_map.h"
#include "common/operators/operator_facts.h"
#include "common/record/record.h"

namespace probe {
namespace {

constexpr uint64_t kPartBytes = uint64_t{64} << 20;

// Makes the parts of one call, each in a time that depends on its own size alone.
class Cutter {
 public:
  Cutter(const v1::Call& whole, int count) : whole_(whole), count_(count), bare_(whole) {
    bare_.clear_tensors();
    bare_.clear_arguments();
    bare_.clear_results();
    bare_.clear_writes();
    bare_.clear_alteration();
    for (const v1::Write& write : whole.writes()) writes_[write.before()] = &write;
  }

  v1::Call Items(int first, int end) {
    v1::Call part = bare_;
    moved_.clear();
    for (const v1::Argument& argument : whole_.arguments()) {
      v1::Argument& own = *part.add_arguments();
      *own.mutable_name() = argument.name();
      *own.mutable_value() = Narrow(argument.value(), first, end, part);
    }
    for (const v1::Value& result : whole_.results()) {
      *part.add_results() = Narrow(result, first, end, part);
    }
    return part;
  }

 private:
  v1::Value Narrow(const v1::Value& value, int first, int end, v1::Call& part) {
    v1::Value narrow;
    if (value.has_tensor()) {
      narrow.set_tensor(Move(value.tensor(), part));
    } else if (value.has_list()) {
      const int size = value.list().items_size();
      auto& items = *narrow.mutable_list()->mutable_items();
      for (int i = size == count_ ? first : 0; i < (size == count_ ? end : size); ++i) {
        items.Add(Narrow(value.list().items(i), first, end, part));
      }
    } else {
      narrow = value;
    }
    return narrow;
  }

  // Gives `part` that tensor and the write to it, once. Returns its position there.
  uint32_t Move(uint32_t position, v1::Call& part) {
    const auto [entry, added] = moved_.try_emplace(position, part.tensors_size());
    const uint32_t own = entry->second;
    if (!added) return own;
    *part.add_tensors() = whole_.tensors(position);
    if (const auto found = writes_.find(position); found != writes_.end()) {
      v1::Write write = *found->second;
      write.set_before(own);
      write.set_after(Move(write.after(), part));
      *part.add_writes() = std::move(write);
    }
    return own;
  }

  const v1::Call& whole_;
  const int count_;
  v1::Call bare_;
  absl::flat_hash_map<uint32_t, const v1::Write*> writes_;
  absl::flat_hash_map<uint32_t, uint32_t> moved_;
};

}  // namespace

std::vector<CallPart> SplitLargeCall(const v1::Call& call) {
  const OperatorName name(call.op().name().text());
  const bool itemwise =
      name.for_each() || (HasFact(name.base, Fact::kFusedOptimizer) && name.base.ends_with('_'));
  // A tensor of scalars has an element for each item, and would have to be cut too.
  const bool scalars_in_tensor = std::ranges::any_of(call.arguments(), [](const v1::Argument& a) {
    return a.name().text() == "scalars" && a.value().has_tensor();
  });
  if (name.space != "aten" || !itemwise || scalars_in_tensor || call.arguments().empty()) return {};
  const auto& items = call.arguments(0).value().list().items();
  std::vector<CallPart> parts;
  std::optional<Cutter> cutter;
  uint64_t bytes = 0;
  for (int first = 0, end = 1; end <= items.size(); ++end) {
    if (items[end - 1].has_tensor())
      bytes += call.tensors(items[end - 1].tensor()).content().size_bytes();
    if (bytes < kPartBytes && end < items.size()) continue;
    if (first == 0 && end == items.size()) return {};
    if (!cutter) cutter.emplace(call, items.size());
    parts.push_back({cutter->Items(first, end), first});
    first = end;
    bytes = 0;
  }
  return parts;
}

}  // namespace probe
