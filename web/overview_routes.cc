// A run at a glance.

#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/results_report.h"
#include "cli/terminal/views.h"
#include "comparator/analysis/diagnosis/jobs.h"
#include "web/completeness.h"
#include "web/routes.h"

namespace probe::ui {
namespace {

constexpr int kListedFindings = 200;
constexpr size_t kListedAttempts = 8;
constexpr size_t kListedKinds = 5;

// Those that failed most come first, so that one bad card stands out among a thousand.
void AddAttempts(const v1::GetSummaryResponse& summary, view::Overview& out) {
  std::vector<const v1::Attempt*> attempts(summary.attempts().pointer_begin(),
                                           summary.attempts().pointer_end());
  std::ranges::stable_sort(attempts, std::greater(), [](const v1::Attempt* attempt) {
    const v1::Counts& counts = attempt->counts();
    return std::tuple(counts.failed(), counts.warned(), counts.lost(),
                      !attempt->finished() && !attempt->connected());
  });
  attempts.resize(std::min(attempts.size(), kListedAttempts));
  for (const v1::Attempt* attempt : attempts) {
    view::Overview::Attempt& row = *out.add_attempts();
    row.set_rank(attempt->rank());
    row.set_attempt(attempt->attempt());
    row.set_device(DeviceText(attempt->environment()));
    row.set_state(attempt->finished()    ? "finished"
                  : attempt->connected() ? "connected"
                                         : "cut off");
    *row.mutable_counts() = ViewOf(attempt->counts());
  }
  out.set_all_attempts(summary.attempts_size());
}

absl::StatusOr<view::Overview> OverviewRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const JobStanding standing, JobStanding::Of(subject));
  const v1::GetSummaryResponse& summary = standing.summary;
  view::Overview out;
  for (int i = 0; i < std::min(summary.findings_size(), kListedFindings); ++i) {
    const Finding& finding = summary.findings(i);
    view::Overview::Finding& row = *out.add_findings();
    *row.mutable_first() = ViewOf(finding.first(), summary);
    row.set_calls(finding.calls());
    row.set_extent(ExtentText(finding));
    row.set_blame_advice(BlameAdvice(finding.first().verdict()));
    row.set_spread_advice(SpreadAdvice(finding));
    row.set_last_pass_advice(LastPassAdvice(finding));
  }
  out.set_all_findings(summary.findings_size());
  for (const v1::Attempt& attempt : summary.attempts()) {
    out.set_records(out.records() + attempt.records());
  }
  out.set_conclusion(standing.conclusion);
  out.set_live(IsLive(summary));
  out.set_monitored(standing.monitor.readings > 0);
  out.set_only_readings(standing.only_readings);
  out.set_views(summary.counts().views());
  out.set_accepted(summary.counts().accepted());
  out.set_skipped(SkipsText(summary));
  out.set_judged(JudgedText(summary.counts()));
  *out.mutable_completeness() = standing.completeness;
  *out.mutable_counts() = ViewOf(summary.counts());
  AddAttempts(summary, out);
  return out;
}

absl::StatusOr<view::DumpOverview> DumpRoute(const Request& request) {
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
  view::DumpOverview out;
  out.set_ranks(RanksText(ranks));
  out.set_steps(steps.size());
  out.set_records(records);
  out.set_check("probe check " + ShellWord(subject.name));
  Assign(out.mutable_kinds(), kinds);
  *out.mutable_completeness() = ViewOf(completeness, /*found=*/false);
  return out;
}

}  // namespace

void AddOverviewRoutes(Routes& routes) {
  routes.Add(OverviewRoute);
  routes.Add(DumpRoute);
}

}  // namespace probe::ui
