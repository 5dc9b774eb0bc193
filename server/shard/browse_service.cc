#include "server/shard/browse_service.h"

#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "common/completeness/verdict_gaps.h"
#include "common/net/channel.h"
#include "query/axis.h"
#include "server/shard/filter.h"
#include "server/shard/histograms.h"
#include "server/shard/summary.h"
#include "server/store/jobs.h"
#include "server/store/result_keys.h"

namespace probe {
namespace {

constexpr uint32_t kMaxMapSide = 256;
constexpr std::array kSeverities = {Severity::kDeviceFails, Severity::kFails,   Severity::kWarns,
                                    Severity::kPending,     Severity::kSkipped, Severity::kPasses};

// Passes over the results of one run, for as long as the caller waits.
class ResultWalk {
 public:
  ResultWalk(const Database& database, uint32_t run, grpc::ServerContext& caller)
      : database_(database), run_(run), caller_(caller) {}

  // From the key `start` on, until `visit` returns false. Other steps cost nothing.
  absl::Status Matching(const v1::Filter& filter, const std::string& start,
                        Database::Visitor visit) {
    const std::set<uint64_t> steps(filter.steps().begin(), filter.steps().end());
    const std::set<uint32_t> ranks(filter.ranks().begin(), filter.ranks().end());
    v1::Filter rest = filter;
    rest.clear_steps();
    rest.clear_ranks();
    const bool parses = !rest.ops().empty() || !rest.modules().empty() || !rest.name().empty();
    v1::Result result;
    bool wanted = true;
    for (const Severity severity : kSeverities) {
      if (!AdmitsOutcome(filter, OutcomeOf(severity))) continue;
      std::optional<uint64_t> resume = 0;
      const auto step = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
        const keys::ResultPlace place = keys::ParseResult(key);
        if (!steps.empty() && !steps.contains(place.step)) {
          if (const auto next = steps.upper_bound(place.step); next != steps.end()) resume = *next;
          return false;
        }
        if (!ranks.empty() && !ranks.contains(place.rank)) return true;
        if (parses) ABSL_RETURN_IF_ERROR(ParseStored(value, result));
        if (parses ? !Matches(rest, result) : !AdmitsAttempt(rest, place.rank, place.attempt)) {
          return true;
        }
        ABSL_ASSIGN_OR_RETURN(wanted, visit(key, value));
        return wanted;
      };
      while (resume && wanted) {
        const std::string from = keys::ResultsOfStep(run_, severity, *std::exchange(resume, {}));
        ABSL_RETURN_IF_ERROR(Scan(severity, std::max(from, start), step));
      }
    }
    return absl::OkStatus();
  }

  // Looks at one result of each step.
  absl::Status AddSteps(const v1::Span& span, std::set<uint64_t>& steps) {
    for (const Severity severity : kSeverities) {
      for (std::optional<uint64_t> next = span.first(); next;) {
        const std::string from = keys::ResultsOfStep(run_, severity, *std::exchange(next, {}));
        ABSL_RETURN_IF_ERROR(Scan(severity, from, [&](std::string_view key, auto) {
          const uint64_t step = keys::ParseResult(key).step;
          if (step <= span.last()) steps.insert(step);
          if (step < span.last()) next = step + 1;
          return false;
        }));
      }
    }
    return absl::OkStatus();
  }

  // Visits the results of those steps. Only one that has passed or been skipped is parsed, and the
  // others are given empty.
  absl::Status VisitSteps(
      const v1::Span& span,
      absl::FunctionRef<void(const keys::ResultPlace&, v1::Outcome, const v1::Result&)> visit) {
    for (const Severity severity : kSeverities) {
      const bool parses = severity == Severity::kPasses || severity == Severity::kSkipped;
      v1::Result result;
      const std::string from = keys::ResultsOfStep(run_, severity, span.first());
      ABSL_RETURN_IF_ERROR(
          Scan(severity, from,
               [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
                 const keys::ResultPlace place = keys::ParseResult(key);
                 if (place.step > span.last()) return false;
                 if (parses) ABSL_RETURN_IF_ERROR(ParseStored(value, result));
                 visit(place, OutcomeOf(severity), result);
                 return true;
               }));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Scan(Severity severity, const std::string& from, Database::Visitor visit) {
    constexpr uint64_t kKeysBetweenLooks = 10'000;
    return database_.Scan(
        keys::Results(run_, severity), from,
        [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
          if (++seen_ % kKeysBetweenLooks == 0 && caller_.IsCancelled()) {
            return absl::CancelledError("the reader has gone");
          }
          return visit(key, value);
        });
  }

  const Database& database_;
  const uint32_t run_;
  grpc::ServerContext& caller_;
  uint64_t seen_ = 0;
};

absl::Status FillWindow(const StoreReader& reader, const Presence& presence,
                        grpc::ServerContext& caller, const v1::ReadWindowRequest& request,
                        v1::ReadWindowResponse& response) {
  ABSL_ASSIGN_OR_RETURN(const stored::Run run, reader.FindRun(request.run()));
  if (!request.bookmark().empty() &&
      !request.bookmark().starts_with(keys::Prefix(keys::Table::kResult, run.id()))) {
    return absl::InvalidArgumentError("the bookmark belongs to another run");
  }
  ResultWalk walk(reader.database(), run.id(), caller);
  const v1::Filter& filter = request.filter();
  if (request.with_total() && FitsTallies(filter)) {
    ABSL_ASSIGN_OR_RETURN(const auto summary, Summarise(reader, presence, run.id(), filter));
    response.set_total(CallsWith(filter, summary.counts()));
  } else if (request.with_total()) {
    ABSL_RETURN_IF_ERROR(walk.Matching(filter, "", [&](auto, auto) {
      response.set_total(response.total() + 1);
      return true;
    }));
  }
  const int size = std::min(request.size(), kMaxWindow);
  if (size == 0) return absl::OkStatus();
  uint64_t skipped = 0;
  return walk.Matching(filter, request.bookmark(),
                       [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
                         if (skipped < request.skip()) return ++skipped, true;
                         ABSL_RETURN_IF_ERROR(ParseStored(value, *response.add_results()));
                         response.set_bookmark(std::string(key) + '\0');
                         return response.results_size() < size;
                       });
}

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

absl::Status MapStoredRun(const StoreReader& reader, grpc::ServerContext* caller,
                          v1::MapRunRequest request, v1::MapRunResponse& response) {
  // A new job of the run may begin between the steps.
  ABSL_ASSIGN_OR_RETURN(const stored::Run job, reader.FindRun(request.run()));
  request.set_run(JobNameOf(job));
  v1::MapExtent extent;
  ABSL_RETURN_IF_ERROR(MeasureMap(reader, caller, request, extent));
  ABSL_ASSIGN_OR_RETURN(const v1::MapFrame frame, FrameMap(request, {&extent, 1}));
  return FillMap(reader, caller, frame, response);
}

}  // namespace

uint64_t CallsWith(const v1::Filter& filter, const v1::Counts& counts) {
  uint64_t calls = 0;
  for (const auto& [outcome, count] :
       {std::pair(v1::OUTCOME_FAIL, counts.failed()), std::pair(v1::OUTCOME_WARN, counts.warned()),
        std::pair(v1::OUTCOME_PENDING, counts.pending()),
        std::pair(v1::OUTCOME_SKIP, counts.skipped()),
        std::pair(v1::OUTCOME_PASS, counts.passed())}) {
    if (AdmitsOutcome(filter, outcome)) calls += count;
  }
  return calls;
}

absl::Status MeasureMap(const StoreReader& reader, grpc::ServerContext* caller,
                        const v1::MapRunRequest& request, v1::MapExtent& extent) {
  ABSL_ASSIGN_OR_RETURN(const stored::Run run, reader.FindRun(request.run()));
  ABSL_ASSIGN_OR_RETURN(const auto attempts, reader.Attempts(run.id()));
  const v1::Span rank_span = OrEverything(request.has_ranks(), request.ranks());
  const v1::Span step_span = OrEverything(request.has_steps(), request.steps());
  std::set<uint64_t> steps;
  for (const stored::Attempt& record : attempts) {
    if (!Within(rank_span, record.attempt().rank())) continue;
    extent.add_ranks(record.attempt().rank());
    for (const v1::Gap& gap : record.attempt().gaps()) {
      if (Within(step_span, gap.step())) steps.insert(gap.step());
    }
  }
  ABSL_RETURN_IF_ERROR(ResultWalk(reader.database(), run.id(), *caller).AddSteps(step_span, steps));
  extent.mutable_steps()->Add(steps.begin(), steps.end());
  return absl::OkStatus();
}

absl::StatusOr<v1::MapFrame> FrameMap(const v1::MapRunRequest& request,
                                      std::span<const v1::MapExtent> extents) {
  for (const uint32_t side : {request.max_rows(), request.max_columns()}) {
    if (side >= 1 && side <= kMaxMapSide) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("max_rows and max_columns must be from 1 to ", kMaxMapSide));
  }
  std::set<uint64_t> ranks, steps;
  for (const v1::MapExtent& extent : extents) {
    ranks.insert(extent.ranks().begin(), extent.ranks().end());
    steps.insert(extent.steps().begin(), extent.steps().end());
  }
  const Axis rows(ranks, request.max_rows()), columns(steps, request.max_columns());
  v1::MapFrame frame;
  frame.set_run(request.run());
  frame.mutable_rows()->Add(rows.groups().begin(), rows.groups().end());
  frame.mutable_columns()->Add(columns.groups().begin(), columns.groups().end());
  return frame;
}

absl::Status FillMap(const StoreReader& reader, grpc::ServerContext* caller,
                     const v1::MapFrame& frame, v1::MapRunResponse& response) {
  if (std::cmp_greater(std::max(frame.rows_size(), frame.columns_size()), kMaxMapSide)) {
    return absl::InvalidArgumentError("the map is too large");
  }
  ABSL_ASSIGN_OR_RETURN(const stored::Run run, reader.FindRun(frame.run()));
  ABSL_ASSIGN_OR_RETURN(const auto attempts, reader.Attempts(run.id()));
  if (frame.columns().empty()) return absl::OkStatus();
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
  ResultWalk walk(reader.database(), run.id(), *caller);
  ABSL_RETURN_IF_ERROR(walk.VisitSteps(step_span, [&](const keys::ResultPlace& place,
                                                      v1::Outcome outcome,
                                                      const v1::Result& result) {
    AddToCell(outcome, result, makers[{place.rank, place.attempt}], cell(place.rank, place.step));
  }));

  response.mutable_rows()->Add(rows.groups().begin(), rows.groups().end());
  response.mutable_columns()->Add(columns.groups().begin(), columns.groups().end());
  for (size_t i = 0; i < cells.size(); ++i) {
    if (!cells[i].has_counts()) continue;
    Cell& out = *response.add_cells() = std::move(cells[i]);
    out.set_row(i / width);
    out.set_column(i % width);
  }
  return absl::OkStatus();
}

grpc::Status BrowseService::ReadWindow(grpc::ServerContext* context,
                                       const v1::ReadWindowRequest* request,
                                       v1::ReadWindowResponse* response) {
  return ToGrpc(FillWindow(reader_, presence_, *context, *request, *response));
}

grpc::Status BrowseService::MapRun(grpc::ServerContext* context, const v1::MapRunRequest* request,
                                   v1::MapRunResponse* response) {
  return ToGrpc(MapStoredRun(reader_, context, *request, *response));
}

grpc::Status BrowseService::ReadHistograms(grpc::ServerContext* context,
                                           const v1::ReadHistogramsRequest* request,
                                           v1::ReadHistogramsResponse* response) {
  return ToGrpc(FillHistograms(reader_, context, *request, *response));
}

}  // namespace probe
