#include "web/completeness.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "cli/runs/job_facts.h"
#include "cli/terminal/conclusion.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/results_report.h"
#include "cli/terminal/views.h"
#include "common/base/text.h"
#include "common/completeness/reading_gaps.h"
#include "common/record/jobs.h"

namespace probe::ui {
namespace {

// Whether the job has sent calls or records, or would have if nothing had gone wrong.
bool Captures(const v1::GetSummaryResponse& summary) {
  const auto is_of_calls = [](const v1::Completeness::Gap& gap) {
    return gap.kind() == v1::Completeness::KIND_MISSING_STEP ||
           gap.kind() == v1::Completeness::KIND_UNMATCHED_FILTER ||
           gap.kind() == v1::Completeness::KIND_UNSEEN_KERNEL;
  };
  return StoredCalls(summary.counts()) + summary.counts().lost() > 0 ||
         std::ranges::any_of(summary.attempts(), &v1::Attempt::records) ||
         std::ranges::any_of(summary.completeness().gaps(), is_of_calls);
}

}  // namespace

view::Counts ViewOf(const v1::Counts& counts) {
  view::Counts out;
  out.set_fail(counts.failed());
  out.set_warn(counts.warned());
  out.set_pending(counts.pending());
  out.set_skip(counts.skipped());
  out.set_pass(counts.passed());
  out.set_lost(counts.lost());
  return out;
}

absl::Status AddJobGaps(const Subject& subject, std::string_view whose, v1::Completeness& out) {
  const std::optional<JobNameParts> parts = SplitJobName(subject.run);
  const std::string run(parts ? parts->run : subject.run);
  const Connection server = subject.connection.Pinning();
  const absl::StatusOr<v1::FindJobResponse> latest = server.Job(run);
  // A run's own name may look like that of a job.
  if (absl::IsNotFound(latest.status())) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(latest.status());
  if (parts && parts->id != latest->job()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(v1::Completeness facts, JobFacts(server, run));
  facts.clear_notes();  // The page's frame says which job it shows.
  AddGapsOf(whose, facts, out);
  return absl::OkStatus();
}

void AddProblems(const std::vector<std::string>& problems, v1::Completeness& out) {
  constexpr size_t kListed = 5;
  AddUnreadable(problems.size(), out);
  for (size_t i = 0; i < std::min(problems.size(), kListed); ++i) {
    out.add_notes(ValidUtf8(problems[i]));
  }
}

absl::StatusOr<v1::GetSummaryResponse> VerdictSummary(const Subject& subject,
                                                      const v1::Filter& filter,
                                                      bool find_last_passes) {
  ABSL_ASSIGN_OR_RETURN(
      auto summary,
      subject.connection.Summary(subject.run, filter, {.find_last_passes = find_last_passes}));
  ABSL_RETURN_IF_ERROR(AddJobGaps(subject, "", *summary.mutable_completeness()));
  return summary;
}

absl::StatusOr<v1::Completeness> AlertCompleteness(const Subject& subject,
                                                   const v1::GetMonitoringResponse& progress) {
  ABSL_ASSIGN_OR_RETURN(const auto summary, subject.connection.Summary(subject.run, {}));
  v1::Completeness out = ReadingGaps(summary.attempts(), progress, {});
  ABSL_RETURN_IF_ERROR(AddJobGaps(subject, "", out));
  const MonitorTotals totals(progress);
  if (totals.readings == 0) {
    AddGap(out, v1::Completeness::KIND_NOTHING_CHECKED, "the job has sent no readings",
           "Give a TrainerMon a config with this server's \"host\" and \"port\".");
  }
  if (totals.alerts > 0 || !totals.some_non_finite) return out;
  AddGap(out, v1::Completeness::KIND_NOTHING_CHECKED,
         "some readings are not finite, and no rule looked at them",
         "`probe alerts` names the earliest. Add the rule AnomalyNan to the monitor's config.");
  return out;
}

absl::StatusOr<JobStanding> JobStanding::Of(const Subject& subject) {
  ABSL_ASSIGN_OR_RETURN(v1::GetSummaryResponse summary,
                        VerdictSummary(subject, {}, /*find_last_passes=*/true));
  ABSL_ASSIGN_OR_RETURN(const MonitorTotals monitor,
                        MonitorTotalsOf(subject.connection, subject.run));
  JobStanding self{.summary = std::move(summary), .monitor = monitor};
  self.only_readings = monitor.readings > 0 && !Captures(self.summary);
  if (!self.only_readings) {
    self.conclusion = Conclusion(self.summary);
    self.completeness = ViewOf(self.summary.completeness(), self.summary.counts().failed() > 0);
    return self;
  }
  ABSL_ASSIGN_OR_RETURN(const auto progress,
                        MonitorClient(subject.connection).Progress(subject.run));
  ABSL_ASSIGN_OR_RETURN(const auto completeness, AlertCompleteness(subject, progress));
  self.monitor = MonitorTotals(progress);
  const uint64_t alerts = self.monitor.alerts;
  self.conclusion = alerts > 0 ? "the monitor raised " + Counted(alerts, "alert")
                               : absl::StrCat("no alert", self.monitor.connected ? " so far" : "");
  self.completeness = ViewOf(completeness, alerts > 0);
  return self;
}

}  // namespace probe::ui
