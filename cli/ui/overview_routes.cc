// A run at a glance, and its map of ranks and steps.

#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_replace.h"
#include "cli/findings.h"
#include "cli/json_output.h"
#include "cli/monitor/monitor_client.h"
#include "cli/report.h"
#include "cli/ui/browse.h"
#include "cli/ui/routes.h"
#include "common/axis.h"
#include "comparator/diagnosis/jobs.h"

namespace probe::ui {
namespace {

constexpr int kListedFindings = 200;
constexpr size_t kListedAttempts = 8;
constexpr size_t kListedKinds = 5;
constexpr uint32_t kMapRows = 16;
constexpr uint32_t kMapColumns = 50;

Json CountsJson(const v1::Counts& counts) {
  return {{"fail", counts.failed()},  {"warn", counts.warned()}, {"pending", counts.pending()},
          {"skip", counts.skipped()}, {"pass", counts.passed()}, {"lost", counts.lost()}};
}

// Those that failed most come first, so that one bad card stands out among a thousand.
Json AttemptsJson(const v1::GetSummaryResponse& summary) {
  std::vector<const v1::Attempt*> attempts(summary.attempts().pointer_begin(),
                                           summary.attempts().pointer_end());
  std::ranges::stable_sort(attempts, std::greater(), [](const v1::Attempt* attempt) {
    const v1::Counts& counts = attempt->counts();
    return std::tuple(counts.failed(), counts.warned(), counts.lost(),
                      !attempt->finished() && !attempt->connected());
  });
  attempts.resize(std::min(attempts.size(), kListedAttempts));
  Json rows = Json::array();
  for (const v1::Attempt* attempt : attempts) {
    rows.push_back({{"rank", attempt->rank()},
                    {"attempt", attempt->attempt()},
                    {"device", DeviceText(attempt->environment())},
                    {"state", attempt->finished()    ? "finished"
                              : attempt->connected() ? "connected"
                                                     : "cut off"},
                    {"counts", CountsJson(attempt->counts())}});
  }
  return rows;
}

Json RunOverview(const v1::GetSummaryResponse& summary, bool) {
  Json findings = Json::array(), skipped = Json::array(), caveats = Json::array();
  for (int i = 0; i < std::min(summary.findings_size(), kListedFindings); ++i) {
    const Finding& finding = summary.findings(i);
    findings.push_back({{"first", ToJson(finding.first(), summary)},
                        {"calls", finding.calls()},
                        {"extent", ExtentText(finding)},
                        {"wrong", BlameAdvice(finding.first().verdict())},
                        {"spread", SpreadAdvice(finding)}});
  }
  for (const auto& entry : summary.skipped()) {
    skipped.push_back({{"why", Word(entry.skip())}, {"calls", entry.calls()}});
  }
  for (const std::string& line : GapLines(summary.completeness())) caveats.push_back(line);
  uint64_t records = 0;
  for (const v1::Attempt& attempt : summary.attempts()) records += attempt.records();
  return {{"conclusion", Conclusion(summary)},
          {"sound", ExitFor(summary) == Exit::kNothingFound},
          {"live", std::ranges::any_of(summary.attempts(), &v1::Attempt::connected)},
          {"counts", CountsJson(summary.counts())},
          {"views", summary.counts().views()},
          {"accepted", summary.counts().accepted()},
          {"records", records},
          {"skipped", std::move(skipped)},
          {"caveats", std::move(caveats)},
          {"findings", std::move(findings)},
          {"all_findings", summary.findings_size()},
          {"attempts", AttemptsJson(summary)},
          {"all_attempts", summary.attempts_size()}};
}

absl::StatusOr<Json> OverviewRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_RETURN_IF_ERROR(subject.NeedServer("verdicts"));
  ABSL_ASSIGN_OR_RETURN(const auto summary, subject.server->Summary(subject.run, {}));
  ABSL_ASSIGN_OR_RETURN(const MonitorTotals monitor, MonitorTotalsOf(*subject.server, subject.run));
  Json overview = RunOverview(summary, monitor.readings > 0);
  overview["monitored"] = monitor.readings > 0;
  return overview;
}

absl::StatusOr<Json> DumpRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const auto source, subject.Open({}));
  std::set<uint32_t> ranks;
  std::set<uint64_t> steps;
  std::set<std::string> kinds;
  uint64_t records = 0, lost = 0;
  for (const SourceAttempt& attempt : source->attempts()) {
    ranks.insert(attempt.rank);
    steps.insert(attempt.steps.begin(), attempt.steps.end());
    const v1::Environment& environment = attempt.environment;
    if (!environment.task().empty() && kinds.size() < kListedKinds) {
      kinds.insert(absl::StrCat("task ", environment.task(), ", level ", environment.level()));
    }
    records += attempt.records;
    for (const v1::Gap& gap : attempt.gaps) lost += gap.calls() + gap.records();
  }
  return Json{{"ranks", RanksText(ranks)},
              {"steps", steps.size()},
              {"kinds", kinds},
              {"records", records},
              {"lost", lost},
              {"check", "probe check " + ShellWord(subject.name)}};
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

absl::Status ReadSpan(const Request& request, const std::string& noun, v1::Span& span) {
  ABSL_ASSIGN_OR_RETURN(const uint64_t first, request.Number("first_" + noun, 0));
  ABSL_ASSIGN_OR_RETURN(const uint64_t last, request.Number("last_" + noun, UINT64_MAX));
  span.set_first(first);
  span.set_last(last);
  return absl::OkStatus();
}

absl::StatusOr<Json> MapRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  v1::MapRunRequest question;
  question.set_max_rows(kMapRows);
  question.set_max_columns(kMapColumns);
  ABSL_RETURN_IF_ERROR(ReadSpan(request, "rank", *question.mutable_ranks()));
  ABSL_RETURN_IF_ERROR(ReadSpan(request, "step", *question.mutable_steps()));
  ABSL_ASSIGN_OR_RETURN(const v1::MapRunResponse map,
                        request.Text("of") == "records"
                            ? MapRecords(subject, question)
                            : Browse(request, subject, &v1::BrowseService::Stub::MapRun, question));
  Json rows = Json::array(), columns = Json::array(), cells = Json::array();
  for (const v1::Span& span : map.rows()) rows.push_back({span.first(), span.last()});
  for (const v1::Span& span : map.columns()) columns.push_back({span.first(), span.last()});
  for (const auto& cell : map.cells()) {
    cells.push_back({{"row", cell.row()},
                     {"column", cell.column()},
                     {"counts", CountsJson(cell.counts())},
                     {"views", cell.counts().views()}});
  }
  return Json{
      {"rows", std::move(rows)}, {"columns", std::move(columns)}, {"cells", std::move(cells)}};
}

}  // namespace

void AddOverviewRoutes(Routes& routes) {
  routes.Add("overview", OverviewRoute);
  routes.Add("dump", DumpRoute);
  routes.Add("map", MapRoute);
}

}  // namespace probe::ui
