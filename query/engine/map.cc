// Counts a run's calls by rank and step, for the page's map. The shards first say which ranks and
// steps they have, so that all of them can then count into the same rows and columns.
#include "query/axis.h"
#include "query/engine/handlers.h"
#include "query/engine/sharded_run.h"
#include "query/engine/summary.h"

namespace probe::engine {
namespace {

v1::MapFrame FrameOf(const v1::MapRunRequest& request, std::span<const v1::MapExtent> extents) {
  std::set<uint64_t> ranks, steps;
  for (const v1::MapExtent& extent : extents) {
    ranks.insert(extent.ranks().begin(), extent.ranks().end());
    steps.insert(extent.steps().begin(), extent.steps().end());
  }
  const Axis rows(ranks, request.max_rows()), columns(steps, request.max_columns());
  v1::MapFrame frame;
  frame.mutable_rows()->Add(rows.groups().begin(), rows.groups().end());
  frame.mutable_columns()->Add(columns.groups().begin(), columns.groups().end());
  return frame;
}

absl::StatusOr<v1::MapRunResponse> MapRun(const FanOut& fan_out, const v1::MapRunRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run, ShardedRun::FindHolders(fan_out, request.run()));
  for (const uint32_t side : {request.max_rows(), request.max_columns()}) {
    if (side >= 1 && side <= kMaxMapSide) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("max_rows and max_columns must be from 1 to ", kMaxMapSide));
  }
  ABSL_ASSIGN_OR_RETURN(const auto extents,
                        fan_out.AskEach<v1::MapExtent>(run.holders(), run.Addressed(request)));
  const v1::MapFrame frame = run.Addressed(FrameOf(request, extents));
  v1::MapRunResponse response;
  if (frame.columns().empty()) return response;
  ABSL_ASSIGN_OR_RETURN(auto maps, fan_out.AskEach<v1::MapRunResponse>(run.holders(), frame));
  *response.mutable_rows() = frame.rows();
  *response.mutable_columns() = frame.columns();
  std::map<std::pair<uint32_t, uint32_t>, v1::MapRunResponse::Cell*> cells;
  for (v1::MapRunResponse& map : maps) {
    for (v1::MapRunResponse::Cell& cell : *map.mutable_cells()) {
      const auto [sum, first] = cells.try_emplace({cell.row(), cell.column()}, &cell);
      if (first) continue;
      AddCounts(cell.counts(), *sum->second->mutable_counts());
      sum->second->mutable_gaps()->MergeFrom(cell.gaps());
    }
  }
  for (const auto& [place, cell] : cells) *response.add_cells() = std::move(*cell);
  return response;
}

}  // namespace

void AddMap(Table& table) { table.Add(MapRun); }

}  // namespace probe::engine
