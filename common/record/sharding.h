// Says which part of a whole tensor a rank holds, and puts the parts together.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "probe/v1/record.pb.h"

namespace probe {

// The tensor's sharding, with the whole tensor's shape filled in. Nothing if the tensor has none,
// or if that does not fit the tensor. The functions below take only a sharding that this has
// returned.
std::optional<v1::Sharding> ShardingOf(const v1::Tensor& tensor);

// The text of a tensor's sharding, as it is: without a shape if the text has none, and whether or
// not it fits any tensor. Of the functions below, IndicesOf and SameLayout cannot take the result.
std::optional<v1::Sharding> ParseSharding(std::string_view text);

// How many ranks the mesh has, and this rank's place among them in row-major order.
int64_t MeshSize(const v1::Sharding& sharding);
int64_t MeshPosition(const v1::Sharding& sharding);

// Whether the shardings are those of two ranks' parts of one tensor, or of one rank's part.
bool SameLayout(const v1::Sharding& a, const v1::Sharding& b);

// Names the ranks that should hold the very same part as this rank does. Empty if no placement
// replicates.
std::string ReplicaSetOf(const v1::Sharding& sharding);

// Consecutive indices of one dimension.
struct IndexRun {
  int64_t first = 0;
  int64_t count = 0;
};

// For each dimension, the indices of the whole tensor that a part holds, in the part's own order.
using PartIndices = std::vector<std::vector<IndexRun>>;

PartIndices IndicesOf(const v1::Sharding& sharding);

// Calls `visit` for each stretch of elements that lie side by side both in the part and in the
// whole tensor. Positions are row-major and count elements.
void ForEachStretch(
    const PartIndices& part, std::span<const int64_t> whole_shape,
    absl::FunctionRef<void(int64_t in_part, int64_t in_whole, int64_t count)> visit);

// As torch prints them: "Shard(0), Partial(sum)".
std::string PlacementsText(const v1::Sharding& sharding);

}  // namespace probe
