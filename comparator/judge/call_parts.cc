#include "comparator/judge/call_parts.h"

#include <set>

#include "common/operator_classes.h"
#include "common/record.h"

namespace probe {
namespace {

constexpr uint64_t kPartBytes = uint64_t{64} << 20;

v1::Call Items(const v1::Call& whole, int count, int first, int end) {
  v1::Call part = whole;
  std::set<uint32_t> kept;
  const auto narrow = [&](v1::Value& value) {
    if (value.list().items_size() == count) {
      auto& items = *value.mutable_list()->mutable_items();
      items.DeleteSubrange(end, count - end);
      items.DeleteSubrange(0, first);
    }
    ForEachTensor(value, [&](uint32_t position) { kept.insert(position); });
  };
  for (v1::Argument& argument : *part.mutable_arguments()) narrow(*argument.mutable_value());
  for (v1::Value& result : *part.mutable_results()) narrow(result);
  part.clear_writes();
  for (const v1::Write& write : whole.writes()) {
    if (kept.contains(write.before())) *part.add_writes() = write;
  }
  return part;
}

}  // namespace

std::vector<CallPart> SplitLargeCall(const v1::Call& call) {
  const OperatorName name(call.op().name().text());
  const bool itemwise =
      name.base.starts_with("_foreach_") ||
      IsOneOf(name.base, {"_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_"});
  // A tensor of scalars has an element for each item, and would have to be cut too.
  const bool scalars_in_tensor = std::ranges::any_of(call.arguments(), [](const v1::Argument& a) {
    return a.name().text() == "scalars" && a.value().has_tensor();
  });
  if (name.space != "aten" || !itemwise || scalars_in_tensor || call.arguments().empty()) return {};
  const auto& items = call.arguments(0).value().list().items();
  std::vector<CallPart> parts;
  uint64_t bytes = 0;
  for (int first = 0, end = 1; end <= items.size(); ++end) {
    if (items[end - 1].has_tensor())
      bytes += call.tensors(items[end - 1].tensor()).content().size_bytes();
    if (bytes < kPartBytes && end < items.size()) continue;
    if (first == 0 && end == items.size()) return {};
    parts.push_back({Items(call, items.size(), first, end), first});
    first = end;
    bytes = 0;
  }
  return parts;
}

}  // namespace probe
