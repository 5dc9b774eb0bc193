#include "comparator/judge/memory_checks.h"

#include <ATen/ATen.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/record/layout.h"
#include "common/record/record.h"
#include "comparator/rules/scratch_results.h"

namespace probe {
namespace {

bool SamePlace(const v1::Tensor& a, const v1::Tensor& b) {
  return a.storage() == b.storage() && a.storage_offset() == b.storage_offset() &&
         a.dtype() == b.dtype() && std::ranges::equal(a.shape(), b.shape()) &&
         std::ranges::equal(a.strides(), b.strides());
}

// Counts the bytes around and between one output's elements that changed, and that no output of the
// call owns.
class Surroundings {
 public:
  Surroundings(const Recording& recording, const WrittenMemory& written, const Slot& own)
      : recording_(recording), own_(own) {
    const ByteRange range(after());
    neighbours_ =
        written.Within(before().storage(), range.begin - std::ssize(before().margin_below()),
                       range.end + std::ssize(before().margin_above()));
    const auto itself = std::ranges::find_if(neighbours_, [&](const ByteRange& other) {
      return other.begin == range.begin && other.end == range.end;
    });
    if (itself != neighbours_.end()) neighbours_.erase(itself);
  }

  const v1::Tensor& before() const { return recording_.call().tensors(own_.operand); }
  const v1::Tensor& after() const { return recording_.call().tensors(own_.recorded.tensor()); }

  int64_t Below() const {
    const std::string& was = before().margin_below();
    return Changed(was, after().margin_below(), ByteRange(before()).begin - std::ssize(was));
  }

  int64_t Above() const {
    return Changed(before().margin_above(), after().margin_above(), ByteRange(before()).end);
  }

  int64_t Between() const {
    const Layout layout = Layout::Of(before());
    if (before().packed() || after().packed() || layout.IsDense()) return 0;
    const int64_t size = Info(before().dtype()).size;
    at::Tensor changed = recording_.bytes(own_.operand) != recording_.bytes(own_.recorded.tensor());
    at::Tensor owned = at::zeros({layout.Extent()}, at::kBool);
    owned.as_strided(Ints(layout.shape), Ints(layout.strides)).fill_(true);
    changed.view({-1, size}).masked_fill_(owned.unsqueeze(1), false);
    const int64_t origin = ByteRange(before()).begin;
    for (const ByteRange& range : neighbours_) {
      changed
          .slice(0, std::max<int64_t>(range.begin - origin, 0),
                 std::max<int64_t>(range.end - origin, 0))
          .fill_(false);
    }
    return changed.sum().item<int64_t>();
  }

 private:
  int64_t Changed(std::string_view was, std::string_view is, int64_t first) const {
    int64_t changed = 0;
    for (int64_t i = 0; was.size() == is.size() && i < std::ssize(was); ++i) {
      const auto owns = [&](const ByteRange& r) {
        return r.begin <= first + i && first + i < r.end;
      };
      if (was[i] != is[i] && std::ranges::none_of(neighbours_, owns)) ++changed;
    }
    return changed;
  }

  const Recording& recording_;
  const Slot& own_;
  std::vector<ByteRange> neighbours_;
};

std::string DescribeGeometry(c10::IntArrayRef shape, c10::IntArrayRef strides, int64_t offset) {
  return absl::StrCat("shape [", absl::StrJoin(shape, ", "), "], strides [",
                      absl::StrJoin(strides, ", "), "] and offset ", offset);
}

// Strides and offsets matter only where they lead to an element.
bool SameGeometry(const v1::Tensor& actual, const at::Tensor& expected, bool aliases) {
  if (Ints(Layout::Of(actual).shape) != expected.sizes() || actual.dtype() != DTypeOf(expected)) {
    return false;
  }
  if (expected.numel() == 0 || !aliases) return true;
  for (int d = 0; d < actual.shape_size(); ++d) {
    if (actual.shape(d) > 1 && actual.strides(d) != expected.stride(d)) return false;
  }
  return actual.storage_offset() == expected.storage_offset() &&
         actual.conjugate() == expected.is_conj() && actual.negative() == expected.is_neg();
}

}  // namespace

WrittenMemory::WrittenMemory(const v1::Call& call, const std::vector<Slot>& slots) {
  for (const Slot& slot : slots) {
    if (slot.operand < 0) continue;
    const v1::Tensor& tensor = call.tensors(slot.recorded.tensor());
    entries_.push_back({tensor.storage(), ByteRange(tensor), ByteRange(tensor).end});
  }
  std::ranges::sort(entries_, {},
                    [](const Entry& e) { return std::pair(e.storage, e.range.begin); });
  for (size_t i = 1; i < entries_.size(); ++i) {
    if (entries_[i].storage != entries_[i - 1].storage) continue;
    entries_[i].reach = std::max(entries_[i].reach, entries_[i - 1].reach);
  }
}

std::vector<ByteRange> WrittenMemory::Within(uint32_t storage, int64_t begin, int64_t end) const {
  auto entry = std::ranges::partition_point(entries_, [&](const Entry& e) {
    return std::pair(e.storage, e.reach) <= std::pair(storage, begin);
  });
  std::vector<ByteRange> found;
  for (; entry != entries_.end() && entry->storage == storage && entry->range.begin < end;
       ++entry) {
    if (entry->range.end > begin) found.push_back(entry->range);
  }
  return found;
}

// Gaps between an input's elements are not the input's, and may be anybody's.
int64_t ChangedElements(const Recording& recording, const v1::Write& write) {
  const at::Tensor before = Plain(recording.at(write.before()));
  const at::Tensor after = Plain(recording.at(write.after()));
  if (before.sizes() != after.sizes() || before.dtype() != after.dtype()) return before.numel();
  const auto bytes = [](const at::Tensor& t) {
    return t.view({-1}).view(at::kByte).view({t.numel(), t.element_size()});
  };
  return (bytes(before) != bytes(after)).any(1).sum().item<int64_t>();
}

std::vector<IllegalWrite> FindIllegalWrites(const Recording& recording,
                                            const std::vector<Slot>& slots,
                                            const WrittenMemory& written) {
  const v1::Call& call = recording.call();
  std::vector<IllegalWrite> found;
  std::vector<bool> is_slot(call.tensors_size());
  for (const Slot& slot : slots) {
    if (slot.operand < 0) continue;
    is_slot[slot.operand] = true;
    const Surroundings around(recording, written, slot);
    if (!around.before().has_content() || !SamePlace(around.before(), around.after())) continue;
    for (const auto& [bytes, where] : {std::pair(around.Below(), "before its first element"),
                                       std::pair(around.Between(), "between its elements"),
                                       std::pair(around.Above(), "after its last element")}) {
      if (bytes == 0) continue;
      found.push_back({v1::CAUSE_OUT_OF_BOUNDS_WRITE, static_cast<uint32_t>(slot.operand),
                       absl::StrCat("the call changed ", Counted(bytes, "byte"), " ", where)});
    }
  }
  for (const v1::Write& write : call.writes()) {
    if (write.declared() || is_slot[write.before()]) continue;
    const v1::Tensor& input = call.tensors(write.before());
    const ByteRange range(input);
    const bool shares_an_output =
        input.storage() != 0 && !written.Within(input.storage(), range.begin, range.end).empty();
    if (shares_an_output || IsScratchArgument(call, write.before())) continue;
    if (const int64_t changed = ChangedElements(recording, write); changed > 0) {
      found.push_back({v1::CAUSE_INPUT_CHANGED, write.before(),
                       absl::StrCat("the call changed ", Counted(changed, "element"),
                                    " of an input that it should only read")});
    }
  }
  return found;
}

v1::Verdict JudgeView(const v1::Call& call) {
  Tensors operands(call.tensors_size());
  std::vector<uint32_t> storages;
  for (const v1::Argument& argument : call.arguments()) {
    ForEachTensor(argument.value(), [&](uint32_t position) {
      const v1::Tensor& record = call.tensors(position);
      const Layout layout = Layout::Of(record);
      at::Tensor& tensor = operands[position];
      tensor =
          at::empty({int64_t{1} << 57}, at::device(at::kMeta).dtype(ToScalarType(record.dtype())));
      tensor.as_strided_(Ints(layout.shape), Ints(layout.strides), record.storage_offset());
      tensor._set_conj(record.conjugate());
      tensor._set_neg(record.negative());
      storages.push_back(record.storage());
    });
  }
  const Outputs outputs = Invoke(*FindOperatorKernel(call.op().name().text()), call, operands, {});

  v1::Verdict verdict;
  verdict.set_view(true);
  verdict.set_outcome(v1::OUTCOME_PASS);
  verdict.set_reason("a view, with the right shape, strides and offset");
  for (const Slot& slot : SlotsOf(call, 0)) {
    if (!slot.recorded.has_tensor()) continue;
    const v1::Tensor& actual = call.tensors(slot.recorded.tensor());
    const at::Tensor expected = slot.operand >= 0 ? outputs.tensors[slot.operand]
                                                  : outputs.results.at(slot.result).toTensor();
    const bool aliases = std::ranges::count(storages, actual.storage()) > 0;
    if (SameGeometry(actual, expected, aliases)) {
      if (aliases || expected.numel() == 0) continue;
      throw CannotJudge{v1::SKIP_NO_DATA,
                        "the device made this view as a copy, which was not read"};
    }
    const Layout layout = Layout::Of(actual);
    verdict.set_outcome(v1::OUTCOME_FAIL);
    verdict.set_cause(v1::CAUSE_WRONG_SHAPE);
    verdict.set_score(INFINITY);
    verdict.set_reason(absl::StrCat(
        slot.name, " has ",
        DescribeGeometry(Ints(layout.shape), Ints(layout.strides), actual.storage_offset()),
        ", not ",
        DescribeGeometry(expected.sizes(), expected.strides(), expected.storage_offset())));
  }
  return verdict;
}

}  // namespace probe
