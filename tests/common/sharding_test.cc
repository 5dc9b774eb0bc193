// Which part of a whole tensor a rank holds.
#include "common/record/sharding.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tests/support.h"

namespace probe {
namespace {

std::string Shard(int dim, int coordinate, int size, int blocks = 0) {
  return absl::StrCat(R"({"kind":"KIND_SHARD","dim":)", dim, R"(,"coordinate":)", coordinate,
                      R"(,"size":)", size, R"(,"blocks":)", blocks, "}");
}

// The row-major positions in the whole tensor of the part's elements, in their order.
std::string PositionsOf(const std::vector<int64_t>& part, const std::string& placements,
                        const std::string& whole) {
  v1::Tensor tensor;
  tensor.mutable_shape()->Assign(part.begin(), part.end());
  tensor.mutable_sharding()->set_text(
      absl::StrCat(R"({"placements":[)", placements, R"(],"shape":[)", whole, "]}"));
  const std::optional<v1::Sharding> sharding = ShardingOf(tensor);
  if (!sharding) return "none";
  std::vector<int64_t> positions;
  ForEachStretch(IndicesOf(*sharding), sharding->shape(),
                 [&](int64_t in_part, int64_t in_whole, int64_t count) {
                   EXPECT_EQ(in_part, std::ssize(positions));
                   for (int64_t i = 0; i < count; ++i) positions.push_back(in_whole + i);
                 });
  return absl::StrJoin(positions, " ");
}

TEST(Sharding, PlacesEachElementOfAPart) {
  const struct {
    const char* what;
    std::vector<int64_t> part;
    std::string placements, whole, positions;
  } cases[] = {
      {"even rows, with no shape given", {1, 3}, Shard(0, 1, 2), "", "3 4 5"},
      {"columns", {2, 2}, Shard(1, 1, 2), "", "2 3 6 7"},
      {"a short last shard", {1}, Shard(0, 2, 3), "5", "4"},
      {"an empty last shard", {0}, Shard(0, 3, 4), "5", ""},
      {"one dimension cut twice", {2}, Shard(0, 1, 2) + "," + Shard(0, 0, 2), "", "4 5"},
      {"FSDP2 over tensor parallelism", {2}, Shard(0, 1, 2, 2) + "," + Shard(0, 0, 2), "", "2 3"},
      {"Megatron's stride", {4}, Shard(0, 1, 2, 2), "", "2 3 6 7"},
      {"a copy", {2}, R"({"kind":"KIND_REPLICATE","size":2,"coordinate":1})", "", "0 1"},
      {"a part that does not fit", {3}, Shard(0, 1, 2), "4", "none"},
      {"a dimension that it lacks", {3}, Shard(1, 0, 2), "", "none"},
      {"a place beyond the mesh", {3}, Shard(0, 2, 2), "", "none"},
      {"a size that overflows", {int64_t{1} << 62}, Shard(0, 0, 4), "", "none"},
      {"no JSON", {3}, "{", "", "none"},
  };
  for (const auto& [what, part, placements, whole, positions] : cases) {
    EXPECT_EQ(PositionsOf(part, placements, whole), positions) << what;
  }
}

}  // namespace
}  // namespace probe
