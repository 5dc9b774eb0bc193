// A run at a glance.

#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/json_output.h"
#include "cli/terminal/results_report.h"
#include "comparator/analysis/diagnosis/jobs.h"
#include "web/completeness.h"
#include "web/routes.h"

namespace probe::ui {
namespace {

constexpr int kListedFindings = 200;
constexpr size_t kListedAttempts = 8;
constexpr size_t kListedKinds = 5;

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

absl::StatusOr<Json> OverviewRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const JobStanding standing, JobStanding::Of(subject));
  const v1::GetSummaryResponse& summary = standing.summary;
  Json findings = Json::array();
  for (int i = 0; i < std::min(summary.findings_size(), kListedFindings); ++i) {
    const Finding& finding = summary.findings(i);
    findings.push_back({{"first", ToJson(finding.first(), summary)},
                        {"calls", finding.calls()},
                        {"extent", ExtentText(finding)},
                        {"wrong", BlameAdvice(finding.first().verdict())},
                        {"spread", SpreadAdvice(finding)}});
  }
  uint64_t records = 0;
  for (const v1::Attempt& attempt : summary.attempts()) records += attempt.records();
  return Json{{"conclusion", standing.conclusion},
              {"completeness", standing.completeness},
              {"live", IsLive(summary)},
              {"monitored", standing.monitor.readings > 0},
              {"only_readings", standing.only_readings},
              {"counts", CountsJson(summary.counts())},
              {"views", summary.counts().views()},
              {"accepted", summary.counts().accepted()},
              {"records", records},
              {"skipped", SkipsText(summary)},
              {"findings", std::move(findings)},
              {"all_findings", summary.findings_size()},
              {"attempts", AttemptsJson(summary)},
              {"all_attempts", summary.attempts_size()}};
}

absl::StatusOr<Json> DumpRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  std::vector<std::string> problems;
  ABSL_ASSIGN_OR_RETURN(const auto source, subject.Open({}, [&](const std::string& line) {
    problems.push_back(line);
  }));
  v1::Completeness completeness = source->completeness();
  AddProblems(problems, completeness);
  std::set<uint32_t> ranks;
  std::set<uint64_t> steps;
  std::set<std::string> kinds;
  uint64_t records = 0;
  for (const SourceAttempt& attempt : source->attempts()) {
    ranks.insert(attempt.rank);
    steps.insert(attempt.steps.begin(), attempt.steps.end());
    const v1::Environment& environment = attempt.environment;
    if (!environment.task().empty() && kinds.size() < kListedKinds) {
      kinds.insert(absl::StrCat("task ", environment.task(), ", level ", environment.level()));
    }
    records += attempt.records;
  }
  return Json{{"ranks", RanksText(ranks)},
              {"steps", steps.size()},
              {"kinds", kinds},
              {"records", records},
              {"completeness", CompletenessJson(false, completeness)},
              {"check", "probe check " + ShellWord(subject.name)}};
}

}  // namespace

void AddOverviewRoutes(Routes& routes) {
  routes.Add("overview", OverviewRoute);
  routes.Add("dump", DumpRoute);
}

}  // namespace probe::ui
