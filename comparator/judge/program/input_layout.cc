#include "comparator/judge/program/input_layout.h"

#include <algorithm>
#include <utility>

#include "common/record/layout.h"

namespace probe {

std::vector<std::vector<size_t>> OverlappingInputs(const std::vector<const v1::Tensor*>& records,
                                                   const std::vector<bool>& written) {
  std::vector<size_t> order;
  for (size_t i = 0; i < records.size(); ++i) {
    if (records[i] != nullptr && records[i]->storage() != 0) order.push_back(i);
  }
  const auto key = [&](size_t i) { return std::pair(records[i]->storage(), records[i]->dtype()); };
  std::ranges::sort(order, {},
                    [&](size_t i) { return std::pair(key(i), ByteRange(*records[i]).begin); });
  std::vector<std::vector<size_t>> groups;
  int64_t end = 0;
  for (const size_t i : order) {
    const ByteRange range(*records[i]);
    if (groups.empty() || key(groups.back().front()) != key(i) || range.begin >= end) {
      groups.emplace_back();
      end = 0;
    }
    groups.back().push_back(i);
    end = std::max(end, range.end);
  }
  std::erase_if(groups, [&](const std::vector<size_t>& group) {
    return group.size() < 2 || std::ranges::none_of(group, [&](size_t i) { return written[i]; });
  });
  return groups;
}

void ArrangeInputs(const std::vector<const v1::Tensor*>& records, const std::vector<bool>& written,
                   bool wide, std::vector<c10::IValue>& inputs) {
  const auto type_of = [&](size_t i) {
    const c10::ScalarType own = inputs[i].toTensor().scalar_type();
    return wide ? Widest(own) : own;
  };
  std::vector<bool> placed(inputs.size());
  for (const std::vector<size_t>& group : OverlappingInputs(records, written)) {
    const int64_t first = records[group.front()]->storage_offset();
    int64_t end = first;
    for (const size_t i : group) {
      end = std::max(end, records[i]->storage_offset() + Layout::Of(*records[i]).Extent());
    }
    const at::Tensor memory = at::zeros({end - first}, type_of(group.front()));
    for (const size_t i : group) {
      const Layout layout = Layout::Of(*records[i]);
      at::Tensor view = memory.as_strided(Ints(layout.shape), Ints(layout.strides),
                                          records[i]->storage_offset() - first);
      // An expanded tensor cannot be copied into, but its distinct elements can.
      at::Tensor to = view, from = inputs[i].toTensor();
      for (int64_t d = 0; d < view.dim(); ++d) {
        if (view.stride(d) == 0) to = to.slice(d, 0, 1), from = from.slice(d, 0, 1);
      }
      to.copy_(from);
      inputs[i] = std::move(view);
      placed[i] = true;
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (placed[i] || records[i] == nullptr) continue;
    const at::Tensor given = inputs[i].toTensor();
    const Layout layout = Layout::Of(*records[i]);
    const bool restride = layout.IsDense() && given.strides() != Ints(layout.strides);
    if (restride) {
      inputs[i] = at::empty_strided(given.sizes(), Ints(layout.strides), type_of(i)).copy_(given);
    } else if (written[i]) {
      inputs[i] = given.to(type_of(i), /*non_blocking=*/false, /*copy=*/true);
    }
  }
}

}  // namespace probe
