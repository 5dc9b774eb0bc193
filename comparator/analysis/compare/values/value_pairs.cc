#include "comparator/analysis/compare/values/value_pairs.h"

#include <algorithm>
#include <map>
#include <set>

#include "common/base/text.h"
#include "comparator/rules/profile.h"

namespace probe::compare {
namespace {

// Each costs a reading of the value.
constexpr size_t kMostOverlays = 6;

using PiecesByKey = std::map<ValueKey, std::vector<const Piece*>>;

PiecesByKey GatherPieces(const RunValues& run) {
  PiecesByKey gathered;
  for (const auto& rank : run) {
    for (const auto& [key, pieces] : rank->values) {
      for (const Piece& piece : pieces) gathered[key].push_back(&piece);
    }
  }
  return gathered;
}

bool HoldsSamePart(const Piece* a, const Piece* b) {
  const auto place = [](const Piece* piece) {
    const std::optional<v1::Sharding> sharding = ShardingOf(piece->tensor());
    const bool cut =
        sharding && !std::ranges::all_of(sharding->placements(), [](const auto& placement) {
          return placement.kind() == v1::Sharding::Placement::KIND_REPLICATE;
        });
    return cut ? std::pair(PlacementsText(*sharding), MeshPosition(*sharding))
               : std::pair(std::string(), int64_t{0});
  };
  return std::ranges::equal(a->tensor().shape(), b->tensor().shape()) &&
         (a->tensor().sharding().text() == b->tensor().sharding().text() || place(a) == place(b));
}

// How often one pass uses the module, as it does twice with an activation that two layers share.
uint32_t UsesInPass(const ValueKey& key, const Piece& piece) {
  if (key.IsUnreadResult()) {
    const size_t count = piece.rank->values.at(key).size();
    return count % piece.rank->passes == 0 ? count / piece.rank->passes : count;
  }
  const auto uses = piece.rank->uses.find({key.path, key.product});
  if (!key.OfModule() || uses == piece.rank->uses.end()) return 1;
  return uses->second % piece.rank->passes == 0 ? std::max(uses->second / piece.rank->passes, 1U)
                                                : 1;
}

void AddPairs(const ValueKey& key, const std::vector<const Piece*>& tested,
              const std::vector<const Piece*>& reference, std::vector<ValuePair>& pairs) {
  const uint32_t own = UsesInPass(key, *tested[0]), other = UsesInPass(key, *reference[0]);
  const bool alike = std::ranges::equal(tested, reference, [&](const Piece* a, const Piece* b) {
    // One rank's gradient of one pass is comparable only with that of the same rank and pass.
    return HoldsSamePart(a, b) && (key.kind != ValueKind::kPassGradient || a->use == b->use);
  });
  // Which of these results belong together is a guess, and so would be how ranks share them.
  const bool one_rank =
      tested[0]->rank == tested.back()->rank && reference[0]->rank == reference.back()->rank;
  if (key.IsUnreadResult() && !alike && (own != other || !one_rank)) return;
  const auto assembly = [&](const Piece& piece, uint32_t pass) {
    Assembly one = Assembly::Of(piece, pass);
    if (IsParameterGradient(key)) one.members[0].weight = 1 / piece.rank->loss_scale;
    return one;
  };
  if (alike) {
    for (size_t i = 0; i < tested.size(); ++i) {
      pairs.push_back({key,
                       {assembly(*tested[i], tested[i]->use / own)},
                       {assembly(*reference[i], reference[i]->use / other)},
                       true});
    }
    return;
  }
  const uint32_t slots = own == other ? own : 1;
  std::vector<ValuePair> by_slot(slots, ValuePair{key});
  for (const Piece* piece : tested) {
    by_slot[piece->use % slots].tested_pieces.push_back(assembly(*piece, piece->use / slots));
  }
  for (const Piece* piece : reference) {
    by_slot[piece->use % slots].reference_pieces.push_back(assembly(*piece, piece->use / slots));
  }
  for (ValuePair& pair : by_slot) {
    if (!pair.tested_pieces.empty() && !pair.reference_pieces.empty())
      pairs.push_back(std::move(pair));
  }
}

// A weight that one optimizer updates and the other passes over is, there, as the step found it.
void AddUnwrittenWeights(const PiecesByKey& other, PiecesByKey& run) {
  const auto updated = [](const auto& entry) {
    return entry.first.kind == ValueKind::kWritten && entry.first.leaf.empty() &&
           entry.second[0]->call->phase() == v1::PHASE_OPTIMIZER;
  };
  if (std::ranges::none_of(run, updated)) return;
  for (const auto& entry : other) {
    const auto held = run.find({ValueKind::kHeld, entry.first.path});
    if (updated(entry) && held != run.end()) run.try_emplace(entry.first, held->second);
  }
}

// The longest pattern that matches counts.
std::optional<int> GivenDimension(const v1::CompareOptions& options, const ValueKey& key) {
  std::optional<std::tuple<size_t, std::string_view, uint32_t>> best;
  for (const auto& [pattern, dimension] : options.join_dimensions()) {
    if (!key.OfModule() || !key.product.empty() || !MatchesPattern(pattern, key.path)) continue;
    best = std::max(best, decltype(best)({pattern.size(), pattern, dimension}));
  }
  return best ? std::optional<int>(std::get<2>(*best)) : std::nullopt;
}

}  // namespace

std::vector<Overlay> ValuePair::Overlays(const v1::CompareOptions& options, bool odd_copies) const {
  if (piecewise) return {{tested_pieces[0], reference_pieces[0]}};
  const JoinOptions how{key.kind, odd_copies, GivenDimension(options, key)};
  const std::vector<Assembly> others = WaysToJoin(reference_pieces, how);
  std::vector<Overlay> overlays;
  for (const Assembly& own : WaysToJoin(tested_pieces, how)) {
    for (const Assembly& other : others) {
      if (own.ElementCount() == other.ElementCount()) overlays.push_back({own, other});
    }
  }
  if (!std::ranges::all_of(overlays, &Overlay::reshaped))
    std::erase_if(overlays, std::mem_fn(&Overlay::reshaped));
  std::ranges::stable_sort(overlays, {}, [](const Overlay& overlay) {
    return std::pair(
        overlay.tested.cost + overlay.reference.cost,
        overlay.tested.batch_dimension.value_or(0) + overlay.reference.batch_dimension.value_or(0));
  });
  overlays.resize(std::min(overlays.size(), kMostOverlays));
  return overlays;
}

std::vector<ValuePair> PairValues(const RunValues& tested, const RunValues& reference) {
  PiecesByKey own = GatherPieces(tested), other = GatherPieces(reference);
  AddUnwrittenWeights(other, own);
  AddUnwrittenWeights(own, other);
  std::erase_if(own, [&](const auto& entry) { return !other.contains(entry.first); });
  std::set<std::string_view> modules;
  bool gradients = false, computed_result = false;
  for (const auto& [key, _] : own) {
    if (key.OfModule() && key.product.empty()) modules.insert(key.path);
    gradients |= IsParameterGradient(key);
    computed_result |= key.kind == ValueKind::kResult && !key.leaf.empty();
  }
  std::vector<ValuePair> pairs;
  for (const auto& [key, pieces] : own) {
    const bool needless =
        (key.OfModule() && !key.product.empty() && modules.contains(key.path)) ||
        (key.kind == ValueKind::kPassGradient && own.contains({ValueKind::kGradient, key.path})) ||
        (key.kind == ValueKind::kResult && !key.IsUnreadResult() &&
         (gradients || (key.leaf.empty() && computed_result)));
    // A dump keeps the parameters' gradients of its last pass alone.
    const Piece &first = *pieces[0], &second = *other.at(key)[0];
    const bool partial = key.kind == ValueKind::kPassGradient &&
                         first.rank->passes != second.rank->passes &&
                         (IsFromDump(*first.call) || IsFromDump(*second.call));
    if (!needless && !partial) AddPairs(key, pieces, other.at(key), pairs);
  }
  return pairs;
}

}  // namespace probe::compare
