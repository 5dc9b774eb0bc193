// The methods of Record that only regions use.
#include <utility>

#include "client/capture/record.h"
#include "client/capture/session.h"
#include "client/capture/tensor_kinds.h"
#include "client/transport/probe_local.h"

namespace probe::capture {
namespace {

void CountUses(const Session& session, const TensorTable& tensors, int uses) {
  probe_call call{};
  tensors.Export(call);
  probe_local_count_uses(session.client(), &call, uses);
}

}  // namespace

class Record::Memory {
 public:
  explicit Memory(const Record& record)
      : session(Session::Get()),
        epoch(session.epoch()),
        tensors(record.tensors_),
        part_values(record.part_values_) {
    for (probe_part part : record.parts_) {
      part.earlier = 1;
      parts.push_back(part);
    }
    CountUses(session, tensors, 1);
  }
  ~Memory() {
    if (reachable()) CountUses(session, tensors, -1);
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  // A check in the process drops its chunks as it ends.
  bool reachable() const {
    return &session == &Session::Get() && (!session.local() || epoch == session.epoch());
  }

  const Session& session;
  const uint64_t epoch;
  const TensorTable tensors;
  const std::vector<probe_value> part_values;
  std::vector<probe_part> parts;
};

Record::Values Record::Read(Part add) noexcept {
  Values others = std::exchange(values_, {});
  in_read_ = true;
  Guarded(add);
  in_read_ = false;
  if (abandoned_) values_.clear();
  return std::exchange(values_, std::move(others));
}

uint32_t Record::AddOnce(const at::Tensor& tensor) {
  if (UnreadableKind(tensor) != nullptr) return tensors_.Add(tensor, /*with_margins=*/false);
  const auto [entry, added] = read_.try_emplace(Place(tensor));
  if (added) entry->second = tensors_.Add(tensor, /*with_margins=*/false);
  return entry->second;
}

probe_value Record::ReadAgain(const probe_value& before, const at::Tensor& tensor,
                              bool declared) noexcept {
  probe_value after = before;
  Guarded([&] {
    const auto position = static_cast<uint32_t>(before.integer);
    if (!declared && !tensors_.MayHaveChanged(position, tensor)) {
      if (UnreadableKind(tensor) == nullptr) read_.try_emplace(Place(tensor), position);
      return;
    }
    after.integer = AddOnce(tensor);
    writes_.push_back({position, static_cast<uint32_t>(after.integer), declared});
  });
  return after;
}

void Record::AddPart(int32_t kind, uint32_t name, const Values& arguments, const Values& results) {
  const auto append = [this](const Values& values) {
    part_values_.insert(part_values_.end(), values.begin(), values.end());
    return static_cast<uint32_t>(part_values_.size());
  };
  parts_.push_back({.kind = kind,
                    .name = name,
                    .begin = append({}),
                    .results_begin = append(arguments),
                    .end = append(results)});
}

std::shared_ptr<const Record::Memory> Record::Remember() noexcept {
  std::shared_ptr<const Memory> memory;
  Guarded([&] {
    if (tensors_.in_flight()) TensorTable::MarkStreams();
    // A chunk can be kept in the process only once its digest is known.
    if (tensors_.in_flight() && Session::Get().local() && !tensors_.Land(/*wait=*/true)) return;
    memory = std::make_shared<const Memory>(*this);
  });
  return memory;
}

bool Record::Recall(const Memory& memory) noexcept {
  if (!memory.reachable()) return false;
  Guarded([&] {
    tensors_.Recall(memory.tensors);
    parts_ = memory.parts;
    part_values_ = memory.part_values;
    CountUses(Session::Get(), tensors_, 1);
  });
  return true;
}

void Record::Discard(Pointer record) noexcept {
  if (record != nullptr) record->Guarded([&] { CountUses(Session::Get(), record->tensors_, -1); });
}

}  // namespace probe::capture
