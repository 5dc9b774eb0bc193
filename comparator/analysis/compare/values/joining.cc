#include "comparator/analysis/compare/values/joining.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "common/record/dtype.h"

namespace probe::compare {
namespace {

using Assemblies = std::vector<Assembly>;
using MeshPlacement = v1::Sharding::Placement;

// What tells the pieces of one tensor apart, in the order in which they are joined.
enum class JoinLevel : char { kModelRanks, kPasses, kBatchRanks };

struct JoinWay {
  enum Kind : char { kCopies, kSum, kMean, kSideBySide } kind;
  int dimension = 0;
};

uint64_t ContentIdentity(const Assembly& assembly) {
  uint64_t identity = absl::HashOf(assembly.shape);
  for (const Assembly::Member& member : assembly.members) {
    identity = absl::HashOf(identity, IdentityOf(member.piece->tensor()));
  }
  return identity;
}

// The first of `copies` that differs from the very first; the end if all are the same.
Assemblies::const_iterator OddOne(const Assemblies& copies) {
  const uint64_t first = ContentIdentity(copies[0]);
  return std::ranges::find_if(copies,
                              [&](const Assembly& copy) { return ContentIdentity(copy) != first; });
}

Assembly OneCopy(const Assemblies& copies, const JoinOptions& options) {
  const auto odd = OddOne(copies);
  Assembly chosen = options.odd_copies && odd != copies.end() ? *odd : copies[0];
  chosen.has_odd_copy = odd != copies.end() || std::ranges::any_of(copies, &Assembly::has_odd_copy);
  return chosen;
}

// Nothing if values of that kind are never joined in that way. `same` says that the pieces are
// equal.
std::optional<int> CostOf(JoinWay::Kind way, JoinLevel level, ValueKind kind, bool same) {
  if (way == JoinWay::kCopies && same) return 0;
  const bool state =
      kind == ValueKind::kHeld || kind == ValueKind::kGradient || kind == ValueKind::kWritten;
  if (state)
    return way == JoinWay::kSideBySide ? 1
           : way == JoinWay::kCopies   ? std::optional(2)
                                       : std::nullopt;
  if (level == JoinLevel::kModelRanks) {
    if (way == JoinWay::kMean || (way == JoinWay::kSum && same)) return std::nullopt;
    return way == JoinWay::kSideBySide ? 1 : 2;
  }
  if (kind != ValueKind::kPassGradient)
    return way == JoinWay::kSideBySide ? std::optional(1) : std::nullopt;
  // Passes add up, and ranks usually take the mean.
  if (way == JoinWay::kSum) return level == JoinLevel::kPasses ? 0 : 2;
  return way == JoinWay::kMean && level == JoinLevel::kBatchRanks ? std::optional(1) : std::nullopt;
}

std::optional<Assembly> Combine(const Assemblies& parts, JoinWay way, const JoinOptions& options) {
  Assembly whole = parts[0];
  whole.members.clear();
  const bool side_by_side = way.kind == JoinWay::kSideBySide;
  int64_t offset = 0;
  for (const Assembly& part : parts) {
    if (part.shape.size() != whole.shape.size()) return std::nullopt;
    if (side_by_side) whole.shape[way.dimension] = part.shape[way.dimension];
    if (part.shape != whole.shape) return std::nullopt;
    whole.adds |= part.adds || !side_by_side;
    whole.has_odd_copy |= part.has_odd_copy;
    for (Assembly::Member member : part.members) {
      if (way.kind == JoinWay::kMean) member.weight /= static_cast<double>(parts.size());
      if (side_by_side) {
        for (IndexRun& run : member.indices[way.dimension]) run.first += offset;
      }
      whole.members.push_back(std::move(member));
    }
    if (side_by_side) offset += part.shape[way.dimension];
  }
  if (side_by_side) whole.shape[way.dimension] = offset;
  return way.kind == JoinWay::kCopies ? OneCopy(parts, options) : whole;
}

// Sorts `items` into sets with the same key, in the order in which each set first shows.
template <typename KeyOf>
std::vector<Assemblies> SetsBy(Assemblies items, KeyOf key_of) {
  absl::flat_hash_map<uint64_t, size_t> places;
  std::vector<Assemblies> sets;
  for (Assembly& item : items) {
    const auto [place, added] = places.try_emplace(key_of(item.members[0]), sets.size());
    if (added) sets.emplace_back();
    sets[place->second].push_back(std::move(item));
  }
  return sets;
}

// Of the ranks of one mesh. Nothing if a part is missing, or cannot be placed.
std::optional<Assembly> JoinMesh(const Assemblies& shards, const JoinOptions& options) {
  std::optional<v1::Sharding> layout;
  std::map<std::vector<uint32_t>, Assemblies> copies;  // By the coordinates that tell parts apart.
  int64_t terms = 1;
  for (Assembly shard : shards) {
    Assembly::Member& member = shard.members[0];
    const std::optional<v1::Sharding> sharding = ShardingOf(member.piece->tensor());
    if (!sharding || (layout && !SameLayout(*layout, *sharding))) return std::nullopt;
    layout = sharding;
    member.indices = IndicesOf(*sharding);
    std::vector<uint32_t> place;
    terms = 1;
    for (const MeshPlacement& placement : sharding->placements()) {
      if (placement.kind() == MeshPlacement::KIND_REPLICATE) continue;
      place.push_back(placement.coordinate());
      if (placement.kind() == MeshPlacement::KIND_SHARD) continue;
      if (placement.reduction() != "sum" && placement.reduction() != "avg") return std::nullopt;
      terms *= placement.size();
      if (placement.reduction() == "avg") member.weight /= placement.size();
    }
    copies[place].push_back(std::move(shard));
  }
  if (!layout) return std::nullopt;
  Assembly whole{.shape = {layout->shape().begin(), layout->shape().end()}, .adds = terms > 1};
  int64_t covered = 0;
  for (const auto& [_, same] : copies) {
    const Assembly part = OneCopy(same, options);
    covered += part.ElementCount();
    whole.has_odd_copy |= part.has_odd_copy;
    whole.members.push_back(part.members[0]);
  }
  return covered / terms == whole.ElementCount() ? std::optional(whole) : std::nullopt;
}

// Empty if some mesh cannot be joined.
Assemblies JoinMeshes(Assemblies pieces, const JoinOptions& options) {
  const auto mesh_of = [](const Assembly::Member& member) {
    return absl::HashOf(ShardingOf(member.piece->tensor()).value_or(v1::Sharding()).mesh(),
                        member.pass);
  };
  Assemblies wholes;
  for (const Assemblies& shards : SetsBy(std::move(pieces), mesh_of)) {
    std::optional<Assembly> whole = JoinMesh(shards, options);
    if (!whole) return {};
    wholes.push_back(*std::move(whole));
  }
  return wholes;
}

// Joins each set of `items` that only `level` tells apart, all in one way, for each way that fits.
void JoinLevelEachWay(const Assemblies& items, JoinLevel level, const JoinOptions& options,
                      std::vector<Assemblies>& out) {
  const std::vector<Assemblies> sets = SetsBy(items, [&](const Assembly::Member& member) {
    return absl::HashOf(level < JoinLevel::kBatchRanks ? member.piece->rank->batch : 0,
                        level < JoinLevel::kPasses ? member.pass : 0);
  });
  if (sets.size() == items.size()) return out.push_back(items);
  const bool same =
      std::ranges::all_of(sets, [](const Assemblies& set) { return OddOne(set) == set.end(); });
  std::vector<JoinWay> ways = {{JoinWay::kCopies}};
  if (Info(items[0].members[0].piece->tensor().dtype()).floating()) {
    ways.insert(ways.end(), {{JoinWay::kSum}, {JoinWay::kMean}});
  }
  const bool of_batch = level != JoinLevel::kModelRanks;
  for (int dimension = 0; dimension < std::ssize(items[0].shape); ++dimension) {
    if (!of_batch || options.batch_dimension.value_or(dimension) == dimension) {
      ways.push_back({JoinWay::kSideBySide, dimension});
    }
  }
  for (const JoinWay way : ways) {
    const std::optional<int> cost = CostOf(way.kind, level, options.kind, same);
    Assemblies joined;
    for (const Assemblies& set : sets) {
      const bool fits = cost && way.dimension < std::max<int64_t>(std::ssize(set[0].shape), 1);
      std::optional<Assembly> whole = fits ? Combine(set, way, options) : std::nullopt;
      if (!whole) break;
      whole->cost += *cost;
      if (of_batch && way.kind == JoinWay::kSideBySide) whole->batch_dimension = way.dimension;
      joined.push_back(*std::move(whole));
    }
    if (joined.size() == sets.size()) out.push_back(std::move(joined));
  }
}

}  // namespace

Assembly Assembly::Of(const Piece& piece, uint32_t pass) {
  const auto& shape = piece.tensor().shape();
  Assembly assembly{.shape = {shape.begin(), shape.end()},
                    .members = {{.piece = &piece, .pass = pass}}};
  for (const int64_t size : shape) assembly.members[0].indices.push_back({{0, size}});
  return assembly;
}

int64_t Assembly::ElementCount() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::vector<Assembly> WaysToJoin(std::vector<Assembly> pieces, const JoinOptions& options) {
  const auto declared = [](const Assembly& piece) {
    return piece.members[0].piece->tensor().has_sharding();
  };
  if (std::ranges::all_of(pieces, declared)) pieces = JoinMeshes(std::move(pieces), options);
  if (pieces.empty()) return {};
  std::vector<Assemblies> stages = {std::move(pieces)};
  for (const JoinLevel level :
       {JoinLevel::kModelRanks, JoinLevel::kPasses, JoinLevel::kBatchRanks}) {
    std::vector<Assemblies> next;
    for (const Assemblies& items : stages) JoinLevelEachWay(items, level, options, next);
    stages = std::move(next);
  }
  Assemblies ways;
  for (Assemblies& stage : stages) ways.push_back(std::move(stage[0]));
  return ways;
}

}  // namespace probe::compare
