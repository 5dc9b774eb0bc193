#include "comparator/analysis/compare/values/inheritance.h"

#include <algorithm>
#include <iterator>

namespace probe::compare {
namespace {

constexpr size_t kMostSuspects = 4;

}  // namespace

void Heritage::Merge(const Heritage& other) {
  error = std::max(error, other.error);
  lean = std::max(lean, other.lean);
  gradient_norm = std::max(gradient_norm, other.gradient_norm);
  latest = std::max(latest, other.latest);
  if (rounded_buffer < 0) rounded_buffer = other.rounded_buffer;
  draw = std::max(draw, other.draw);
  may_flip |= other.may_flip;
  if (other.suspects.empty()) return;
  std::vector<int> all;
  std::ranges::set_union(suspects, other.suspects, std::back_inserter(all));
  all.resize(std::min(all.size(), kMostSuspects));
  suspects = std::move(all);
}

const Heritage& Inheritance::Of(const RankValues& rank, uint64_t fingerprint) const {
  const auto known = tensors_.find(fingerprint);
  return known != tensors_.end() ? known->second : OfUnknown(rank);
}

const Heritage& Inheritance::OfUnknown(const RankValues& rank) const {
  const auto open = open_.find(&rank);
  return open == open_.end() || open->second.empty() ? everything_ : open->second.back().heritage;
}

Heritage Inheritance::Of(const Piece& piece) const {
  Heritage heritage = Of(*piece.rank, FingerprintOf(piece.tensor()));
  // A dump of modules alone does not show what they do.
  heritage.may_flip |= piece.rank->flow.empty() && heritage.error > 0;
  return heritage;
}

void Inheritance::AddToOpenModules(const RankValues& rank, const Heritage& heritage) {
  for (OpenModule& module : open_[&rank]) module.heritage.Merge(heritage);
  everything_.Merge(heritage);
  everything_.rounded_buffer = -1;
}

void Inheritance::Set(const Piece& piece, const Heritage& heritage) {
  tensors_[FingerprintOf(piece.tensor())] = heritage;
  AddToOpenModules(*piece.rank, heritage);
}

void Inheritance::SetOwned(const Piece& piece, const std::string& owner, const Heritage& heritage) {
  tensors_[FingerprintOf(piece.tensor())].Merge(heritage);
  owned_[owner].Merge(heritage);
  // A bias that is mostly noise must not loosen what is allowed everywhere.
  everything_.Merge({.suspects = heritage.suspects});
}

void Inheritance::Follow(const RankValues& rank, const FlowNode& node) {
  Heritage heritage = node.receives       ? everything_
                      : node.hides_inputs ? OfUnknown(rank)
                                          : Heritage();
  for (const uint64_t input : node.inputs) heritage.Merge(Of(rank, input));
  heritage.may_flip |= node.decides && heritage.error > 0;
  if (node.draws) {
    heritage.draw = draws_++;
    AddToOpenModules(rank, {.draw = heritage.draw});
  }
  for (const uint64_t output : node.outputs) tensors_[output] = heritage;
}

void Inheritance::Enter(const RankValues& rank, const ModuleSpan& span, Heritage inputs) {
  inputs.Merge(owned_[span.path]);
  if (span.backward) inputs.Merge(saved_[span.path]);
  open_[&rank].push_back({&span, std::move(inputs)});
}

void Inheritance::Leave(const RankValues& rank, const ModuleSpan& span) {
  std::vector<OpenModule>& open = open_[&rank];
  const auto module = std::ranges::find(open, &span, &OpenModule::span);
  if (!span.backward) saved_[span.path].Merge(module->heritage);
  open.erase(module);
}

}  // namespace probe::compare
