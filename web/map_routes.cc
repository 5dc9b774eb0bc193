// A run's map of ranks and steps.

#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "common/base/text.h"
#include "common/completeness/capture_gaps.h"
#include "probe/v1/browse.pb.h"
#include "query/axis.h"
#include "web/completeness.h"
#include "web/routes.h"

namespace probe::ui {
namespace {

constexpr uint32_t kMapRows = 16;
constexpr uint32_t kMapColumns = 50;

// What one attempt's losses, and its missing goodbye, leave unchecked in these steps.
v1::Completeness GapsOfSteps(const v1::Attempt& attempt, const v1::Span& steps) {
  // A gap lies in one step or reaches to an end of the run, so these steps stand for all the span.
  v1::Filter filter;
  filter.add_steps(steps.first());
  filter.add_steps(steps.last());
  for (const v1::Gap& gap : attempt.gaps()) {
    if (Within(steps, gap.step())) filter.add_steps(gap.step());
  }
  Attempts narrowed;
  v1::Attempt& own = *narrowed.Add();
  own.set_finished(attempt.finished());
  own.set_connected(attempt.connected());
  own.set_last_step(attempt.last_step());
  for (v1::Gap& gap : GapsInSteps(attempt, filter)) *own.add_gaps() = std::move(gap);
  v1::Completeness out;
  AddLosses(narrowed, out);
  AddCutOffRanks(narrowed, filter, out);
  return out;
}

// The server gives a cell the gaps among its stored calls. This adds those of the calls that never
// came, which may make a cell where there was none.
absl::StatusOr<v1::MapRunResponse> MapCalls(const Request& request, const Subject& subject,
                                            const v1::MapRunRequest& question) {
  ABSL_ASSIGN_OR_RETURN(v1::MapRunResponse map, request.Ask<v1::MapRunResponse>(subject, question));
  ABSL_ASSIGN_OR_RETURN(const auto summary, subject.connection.Summary(subject.run, {}));
  std::map<std::pair<uint32_t, uint32_t>, v1::MapRunResponse::Cell*> cells;
  for (auto& cell : *map.mutable_cells()) cells[{cell.row(), cell.column()}] = &cell;
  const Axis rows(map.rows());
  for (const v1::Attempt& attempt : summary.attempts()) {
    const std::optional<uint32_t> row = rows.GroupOf(attempt.rank());
    for (int column = 0; row && column < map.columns_size(); ++column) {
      const v1::Completeness lacking = GapsOfSteps(attempt, map.columns(column));
      for (const v1::Completeness::Gap& gap : lacking.gaps()) {
        v1::MapRunResponse::Cell*& cell = cells[{*row, column}];
        if (cell == nullptr) cell = map.add_cells();
        cell->set_row(*row);
        cell->set_column(column);
        cell->add_gaps(gap.kind());
      }
    }
  }
  return map;
}

// Of records, which have no verdicts: `pass` counts the steps that there are, of all its ranks.
absl::StatusOr<v1::MapRunResponse> MapRecords(const Subject& subject,
                                              const v1::MapRunRequest& question) {
  ABSL_ASSIGN_OR_RETURN(const auto source, subject.Open({}));
  std::set<uint64_t> ranks, steps;
  for (const SourceAttempt& attempt : source->attempts()) {
    if (!Within(question.ranks(), attempt.rank)) continue;
    ranks.insert(attempt.rank);
    for (const uint64_t step : attempt.steps) {
      if (Within(question.steps(), step)) steps.insert(step);
    }
  }
  const Axis rows(ranks, question.max_rows()), columns(steps, question.max_columns());
  std::map<std::pair<uint32_t, uint32_t>, v1::Counts> cells;
  for (const SourceAttempt& attempt : source->attempts()) {
    const auto add = [&](uint64_t step, uint64_t present, uint64_t lost) {
      const std::optional<uint32_t> row = rows.GroupOf(attempt.rank),
                                    column = columns.GroupOf(step);
      if (!row || !column) return;
      v1::Counts& counts = cells[{*row, *column}];
      counts.set_passed(counts.passed() + present);
      counts.set_lost(counts.lost() + lost);
    };
    for (const uint64_t step : attempt.steps) add(step, 1, 0);
    for (const v1::Gap& gap : attempt.gaps) add(gap.step(), 0, gap.calls() + gap.records());
  }
  v1::MapRunResponse map;
  map.mutable_rows()->Add(rows.groups().begin(), rows.groups().end());
  map.mutable_columns()->Add(columns.groups().begin(), columns.groups().end());
  for (const auto& [place, counts] : cells) {
    v1::MapRunResponse::Cell& cell = *map.add_cells();
    cell.set_row(place.first);
    cell.set_column(place.second);
    *cell.mutable_counts() = counts;
  }
  return map;
}

void Describe(const v1::Span& span, view::Grid::Span& out) {
  out.set_first(span.first());
  out.set_last(span.last());
}

absl::Status ReadSpan(const Request& request, const std::string& noun, v1::Span& span) {
  ABSL_ASSIGN_OR_RETURN(const uint64_t first, request.Number("first_" + noun, 0));
  ABSL_ASSIGN_OR_RETURN(const uint64_t last, request.Number("last_" + noun, UINT64_MAX));
  span.set_first(first);
  span.set_last(last);
  return absl::OkStatus();
}

absl::StatusOr<view::Grid> MapRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  v1::MapRunRequest question;
  question.set_max_rows(kMapRows);
  question.set_max_columns(kMapColumns);
  ABSL_RETURN_IF_ERROR(ReadSpan(request, "rank", *question.mutable_ranks()));
  ABSL_RETURN_IF_ERROR(ReadSpan(request, "step", *question.mutable_steps()));
  ABSL_ASSIGN_OR_RETURN(const v1::MapRunResponse map, request.Text("of") == "records"
                                                          ? MapRecords(subject, question)
                                                          : MapCalls(request, subject, question));
  view::Grid out;
  for (const v1::Span& span : map.rows()) Describe(span, *out.add_rows());
  for (const v1::Span& span : map.columns()) Describe(span, *out.add_columns());
  for (const auto& cell : map.cells()) {
    view::Grid::Cell& added = *out.add_cells();
    added.set_row(cell.row());
    added.set_column(cell.column());
    *added.mutable_counts() = ViewOf(cell.counts());
    added.set_views(cell.counts().views());
    Assign(added.mutable_gaps(), std::set(cell.gaps().begin(), cell.gaps().end()));
  }
  return out;
}

}  // namespace

void AddMapRoutes(Routes& routes) { routes.Add(MapRoute); }

}  // namespace probe::ui
