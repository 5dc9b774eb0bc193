// Counts the store's calls by rank and step, in the two rounds that query/engine/map.cc describes.
#include <map>
#include <set>

#include "common/completeness/verdict_gaps.h"
#include "query/axis.h"
#include "server/shard/handlers.h"
#include "server/shard/result_walk.h"
#include "server/shard/summary.h"

namespace probe::shard {
namespace {

v1::Span OrEverything(bool given, v1::Span span) {
  if (!given) span.set_last(UINT64_MAX);
  return span;
}

// A compiled kernel was never within reach.
bool IsLoss(const v1::Gap& gap) {
  return gap.calls() > 0 && gap.reason() != v1::Gap::REASON_COMPILED_KERNEL;
}

// `attempt` made the call.
void AddToCell(v1::Outcome outcome, const v1::Result& result, const v1::Attempt& attempt,
               v1::MapRunResponse::Cell& cell) {
  v1::Counts& counts = *cell.mutable_counts();
  CountCalls(outcome, 1, counts);
  if (outcome == v1::OUTCOME_PASS && result.verdict().view()) counts.set_views(counts.views() + 1);
  if (outcome != v1::OUTCOME_SKIP) return;
  const GapKind gap = GapOfSkip(result, attempt);
  if (gap != v1::Completeness::KIND_UNSPECIFIED && std::ranges::count(cell.gaps(), gap) == 0) {
    cell.add_gaps(gap);
  }
}

}  // namespace

absl::StatusOr<v1::MapExtent> MeasureMap(Context& context, const v1::MapRunRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const auto attempts, context.reader.Attempts(context.run.id()));
  const v1::Span rank_span = OrEverything(request.has_ranks(), request.ranks());
  const v1::Span step_span = OrEverything(request.has_steps(), request.steps());
  v1::MapExtent extent;
  std::set<uint64_t> steps;
  for (const stored::Attempt& record : attempts) {
    if (!Within(rank_span, record.attempt().rank())) continue;
    extent.add_ranks(record.attempt().rank());
    for (const v1::Gap& gap : record.attempt().gaps()) {
      if (Within(step_span, gap.step())) steps.insert(gap.step());
    }
  }
  ABSL_RETURN_IF_ERROR(
      ResultWalk(context.database, context.run.id(), context.caller).AddSteps(step_span, steps));
  extent.mutable_steps()->Add(steps.begin(), steps.end());
  return extent;
}

absl::StatusOr<v1::MapRunResponse> FillMap(Context& context, const v1::MapFrame& frame) {
  if (std::cmp_greater(std::max(frame.rows_size(), frame.columns_size()), kMaxMapSide)) {
    return absl::InvalidArgumentError("the map is too large");
  }
  ABSL_ASSIGN_OR_RETURN(const auto attempts, context.reader.Attempts(context.run.id()));
  v1::MapRunResponse response;
  if (frame.columns().empty()) return response;
  const Axis rows(frame.rows()), columns(frame.columns());
  v1::Span step_span = columns.groups().front();
  step_span.set_last(columns.groups().back().last());
  const size_t width = columns.groups().size();
  using Cell = v1::MapRunResponse::Cell;
  std::vector<Cell> cells(rows.groups().size() * width);
  Cell outside;  // Of other ranks, and of steps that have only just begun.
  const auto cell = [&](uint32_t rank, uint64_t step) -> Cell& {
    const std::optional<uint32_t> row = rows.GroupOf(rank), column = columns.GroupOf(step);
    return row && column ? cells[*row * width + *column] : outside;
  };
  std::map<std::pair<uint32_t, uint32_t>, v1::Attempt> makers;
  for (const stored::Attempt& record : attempts) {
    const v1::Attempt& attempt = record.attempt();
    makers[{attempt.rank(), attempt.attempt()}] = attempt;
    for (const v1::Gap& gap : attempt.gaps()) {
      if (!IsLoss(gap)) continue;
      v1::Counts& counts = *cell(attempt.rank(), gap.step()).mutable_counts();
      counts.set_lost(counts.lost() + gap.calls());
    }
  }
  ResultWalk walk(context.database, context.run.id(), context.caller);
  ABSL_RETURN_IF_ERROR(walk.VisitSteps(step_span, [&](const keys::ResultPlace& place,
                                                      v1::Outcome outcome,
                                                      const v1::Result& result) {
    AddToCell(outcome, result, makers[{place.rank, place.attempt}], cell(place.rank, place.step));
  }));

  for (size_t i = 0; i < cells.size(); ++i) {
    if (!cells[i].has_counts()) continue;
    Cell& out = *response.add_cells() = std::move(cells[i]);
    out.set_row(i / width);
    out.set_column(i % width);
  }
  return response;
}

}  // namespace probe::shard
