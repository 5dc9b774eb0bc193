#include "comparator/analysis/compare/values/schedule.h"

#include <algorithm>
#include <array>

#include "absl/container/flat_hash_map.h"

namespace probe::compare {
namespace {

enum Sweep : int64_t { kHeldSweep, kForwardSweep, kBackwardSweep, kGradientSweep, kUpdateSweep };
// Among events with one sequence number.
enum Moment : int64_t { kBeforeCall, kAtCall, kAfterCall };

// The sweep, the pipeline's stage, the sequence number, the moment, and one more number for ties.
using EventOrder = std::array<int64_t, 5>;

bool IsWrite(const Piece& piece) {
  return std::ranges::count(piece.call->writes(), piece.position, &v1::Write::after) > 0;
}

class Scheduler {
 public:
  Scheduler(const RunValues& reference, const std::vector<ValuePair>& pairs) {
    absl::flat_hash_map<std::string_view, int64_t> stages;
    for (const auto& rank : reference) {
      stages_[rank.get()] =
          stages.try_emplace(rank->first_module, std::ssize(stages)).first->second;
    }
    for (const ValuePair& pair : pairs) {
      if (pair.key.OfModule()) by_span_[{pair.reference().span, pair.key.kind}].push_back(&pair);
      if (pair.key.kind == ValueKind::kHeld && pair.key.leaf.empty())
        first_uses_.try_emplace(pair.key.path, &pair.reference());
    }
    for (const ValuePair& pair : pairs) {
      if (!pair.key.OfModule()) events_.push_back({OrderOf(pair), {.pairs = {&pair}}});
    }
    for (const auto& rank : reference) AddCalls(*rank);
  }

  std::vector<ScheduledEvent> Take() && {
    std::ranges::stable_sort(events_, {}, [](const auto& event) { return event.first; });
    std::vector<ScheduledEvent> ordered;
    ordered.reserve(events_.size());
    for (auto& event : events_) ordered.push_back(std::move(event.second));
    return ordered;
  }

 private:
  EventOrder InPass(const RankValues& rank, bool backward, uint64_t sequence, Moment moment,
                    int64_t tie = 0) const {
    const int64_t stage = stages_.at(&rank);
    return {backward ? kBackwardSweep : kForwardSweep, backward ? -stage : stage,
            static_cast<int64_t>(sequence), moment, tie};
  }

  EventOrder OrderOf(const ValuePair& pair) const {
    const Piece& piece = pair.reference();
    const auto used = first_uses_.find(pair.key.path);
    const Piece& weight = used == first_uses_.end() ? piece : *used->second;
    const int64_t stage = stages_.at(weight.rank);
    const auto first_use = static_cast<int64_t>(weight.call->sequence());
    switch (pair.key.kind) {
      case ValueKind::kHeld:
        return {kHeldSweep, pair.key.leaf.empty() ? 0 : 1, stage, first_use};
      case ValueKind::kGradient:
      case ValueKind::kPassGradient:
        return {kGradientSweep, -stage, -first_use};
      case ValueKind::kResult:
        return {kGradientSweep};
      default:
        if (piece.rank->parameters.contains(pair.key.path)) {
          return {kUpdateSweep, pair.key.leaf.empty() ? 0 : 1, stage, first_use};
        }
        return InPass(*piece.rank, piece.call->phase() > v1::PHASE_FORWARD, piece.call->sequence(),
                      IsWrite(piece) ? kAfterCall : kBeforeCall);
    }
  }

  void AddCalls(const RankValues& rank) {
    using Kind = ScheduledEvent::Kind;
    for (const FlowNode& node : rank.flow) {
      events_.push_back({InPass(rank, node.backward, node.sequence, kAtCall),
                         {Kind::kCall, &rank, nullptr, &node}});
    }
    for (const auto& span : rank.spans) {
      // Of two modules that begin together, the outer one ends later.
      events_.push_back(
          {InPass(rank, span->backward, span->begin, kBeforeCall, -static_cast<int64_t>(span->end)),
           {Kind::kEnter, &rank, span.get(), nullptr, by_span_[{span.get(), ValueKind::kInput}]}});
      events_.push_back(
          {InPass(rank, span->backward, span->end, kAfterCall),
           {Kind::kLeave, &rank, span.get(), nullptr, by_span_[{span.get(), ValueKind::kOutput}]}});
    }
  }

  absl::flat_hash_map<const RankValues*, int64_t> stages_;
  absl::flat_hash_map<std::pair<const ModuleSpan*, ValueKind>, std::vector<const ValuePair*>>
      by_span_;
  absl::flat_hash_map<std::string_view, const Piece*> first_uses_;
  std::vector<std::pair<EventOrder, ScheduledEvent>> events_;
};

}  // namespace

std::vector<ScheduledEvent> Schedule(const RunValues& reference,
                                     const std::vector<ValuePair>& pairs) {
  return Scheduler(reference, pairs).Take();
}

}  // namespace probe::compare
