#include "common/record/sharding.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/record/elements.h"
#include "common/record/layout.h"
#include "google/protobuf/util/json_util.h"

namespace probe {
namespace {

using Placement = v1::Sharding::Placement;
using IndexRuns = std::vector<IndexRun>;

// These bound the work that a record can cause.
constexpr int64_t kMostMeshRanks = 1 << 24;
constexpr int64_t kMostShardBlocks = 1 << 12;

int64_t LengthOf(const IndexRuns& runs) {
  int64_t length = 0;
  for (const IndexRun& run : runs) length += run.count;
  return length;
}

// The chunk `which` of `whole`, as torch.chunk cuts it. The last ones may be short or empty.
IndexRun ChunkOf(IndexRun whole, int64_t chunks, int64_t which) {
  const int64_t size = whole.count / chunks + (whole.count % chunks == 0 ? 0 : 1);
  const int64_t first = std::min(whole.count, size * which);
  return {whole.first + first, std::min(size, whole.count - first)};
}

// Adds to `out` the indices that have the places `chosen` among those of `runs`.
void AddChosen(const IndexRuns& runs, IndexRun chosen, IndexRuns& out) {
  for (int64_t place = 0; const IndexRun& run : runs) {
    const int64_t begin = std::max(place, chosen.first);
    const int64_t end = std::min(place + run.count, chosen.first + chosen.count);
    if (begin < end) out.push_back({run.first + begin - place, end - begin});
    place += run.count;
  }
}

bool HasValidPlacements(const v1::Sharding& sharding, int dimensions) {
  int64_t ranks = 1, blocks = 1;
  for (const Placement& placement : sharding.placements()) {
    ranks *= placement.size();
    blocks *= std::max(placement.blocks(), 1U);
    const bool cuts = placement.kind() == Placement::KIND_SHARD;
    if (placement.coordinate() >= placement.size() || ranks > kMostMeshRanks ||
        blocks > kMostShardBlocks ||
        (cuts && std::cmp_greater_equal(placement.dim(), dimensions))) {
      return false;
    }
  }
  return !sharding.placements().empty();
}

// Returns false if the sizes overflow.
bool FillEvenShape(const v1::Tensor& part, v1::Sharding& sharding) {
  *sharding.mutable_shape() = part.shape();
  return std::ranges::none_of(sharding.placements(), [&](const Placement& placement) {
    if (placement.kind() != Placement::KIND_SHARD) return false;
    int64_t& size = sharding.mutable_shape()->at(static_cast<int>(placement.dim()));
    return __builtin_mul_overflow(size, placement.size(), &size);
  });
}

class StretchWalk {
 public:
  using Visit = absl::FunctionRef<void(int64_t, int64_t, int64_t)>;

  StretchWalk(const PartIndices& part, std::span<const int64_t> shape, Visit visit)
      : part_(part), strides_(RowMajorStrides(shape)), visit_(visit), last_cut_(part.size() - 1) {
    while (last_cut_ > 0 && part[last_cut_].size() == 1 &&
           part[last_cut_][0].count == shape[last_cut_]) {
      --last_cut_;
    }
  }

  void Descend(size_t dim, int64_t in_whole) {
    for (const IndexRun& run : part_[dim]) {
      const int64_t first = in_whole + run.first * strides_[dim];
      if (dim == last_cut_) {
        visit_(in_part_, first, run.count * strides_[dim]);
        in_part_ += run.count * strides_[dim];
        continue;
      }
      for (int64_t i = 0; i < run.count; ++i) Descend(dim + 1, first + i * strides_[dim]);
    }
  }

 private:
  const PartIndices& part_;
  const std::vector<int64_t> strides_;
  const Visit visit_;
  size_t last_cut_;  // The part has all of each later dimension.
  int64_t in_part_ = 0;
};

}  // namespace

std::optional<v1::Sharding> ShardingOf(const v1::Tensor& tensor) {
  v1::Sharding sharding;
  if (!tensor.has_sharding() ||
      !google::protobuf::util::JsonStringToMessage(tensor.sharding().text(), &sharding).ok() ||
      !HasValidPlacements(sharding, tensor.shape_size()) ||
      (sharding.shape().empty() && !FillEvenShape(tensor, sharding)) ||
      sharding.shape_size() != tensor.shape_size()) {
    return std::nullopt;
  }
  const std::vector<int64_t> no_strides(sharding.shape_size());
  if (!Layout{sharding.shape(), no_strides}.Validate().ok() ||
      !std::ranges::equal(IndicesOf(sharding), tensor.shape(), {}, LengthOf)) {
    return std::nullopt;
  }
  return sharding;
}

std::optional<v1::Sharding> ParseSharding(std::string_view text) {
  v1::Sharding sharding;
  const bool valid = google::protobuf::util::JsonStringToMessage(text, &sharding).ok() &&
                     HasValidPlacements(sharding, kMaxDimensions);
  return valid ? std::optional(sharding) : std::nullopt;
}

std::string ReplicaSetOf(const v1::Sharding& sharding) {
  std::string name = sharding.mesh();
  bool replicates = false;
  for (const Placement& placement : sharding.placements()) {
    const bool copies = placement.kind() == Placement::KIND_REPLICATE;
    replicates |= copies;
    absl::StrAppend(&name, " ", copies ? 0 : placement.coordinate());
  }
  return replicates ? name : "";
}

int64_t MeshSize(const v1::Sharding& sharding) {
  int64_t size = 1;
  for (const Placement& placement : sharding.placements()) size *= placement.size();
  return size;
}

int64_t MeshPosition(const v1::Sharding& sharding) {
  int64_t position = 0;
  for (const Placement& placement : sharding.placements()) {
    position = position * placement.size() + placement.coordinate();
  }
  return position;
}

bool SameLayout(const v1::Sharding& a, const v1::Sharding& b) {
  const auto shared = [](const Placement& p) {
    return std::tuple(p.kind(), p.size(), p.dim(), p.blocks(), std::string_view(p.reduction()));
  };
  return a.mesh() == b.mesh() && std::ranges::equal(a.shape(), b.shape()) &&
         std::ranges::equal(a.placements(), b.placements(), {}, shared, shared);
}

PartIndices IndicesOf(const v1::Sharding& sharding) {
  PartIndices indices;
  for (const int64_t size : sharding.shape()) indices.push_back({{0, size}});
  for (const Placement& placement : sharding.placements()) {
    if (placement.kind() != Placement::KIND_SHARD) continue;
    IndexRuns& held = indices[placement.dim()];
    const IndexRun all{0, LengthOf(held)};
    const int64_t blocks = std::max(placement.blocks(), 1U);
    IndexRuns kept;
    for (int64_t block = 0; block < blocks; ++block) {
      AddChosen(held,
                ChunkOf(ChunkOf(all, blocks, block), placement.size(), placement.coordinate()),
                kept);
    }
    held = std::move(kept);
  }
  return indices;
}

void ForEachStretch(const PartIndices& part, std::span<const int64_t> whole_shape,
                    absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  if (part.empty()) return visit(0, 0, 1);
  if (std::ranges::count(part, 0, LengthOf) == 0)
    StretchWalk(part, whole_shape, visit).Descend(0, 0);
}

std::string PlacementsText(const v1::Sharding& sharding) {
  return absl::StrJoin(sharding.placements(), ", ", [](std::string* out, const Placement& p) {
    switch (p.kind()) {
      case Placement::KIND_REPLICATE:
        return absl::StrAppend(out, "Replicate()");
      case Placement::KIND_SHARD:
        return absl::StrAppend(out, p.blocks() > 1 ? "StridedShard(" : "Shard(", p.dim(), ")");
      case Placement::KIND_PARTIAL:
        return absl::StrAppend(out, "Partial(", p.reduction(), ")");
      default:
        return absl::StrAppend(out, "an unknown placement");
    }
  });
}

}  // namespace probe
