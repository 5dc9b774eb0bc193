#include "cli/runs/settled_summary.h"

#include "absl/status/status_macros.h"
#include "cli/runs/job_facts.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/progress.h"

namespace probe {
namespace {

// While training goes on, calls may arrive for ever; then only those that had arrived are awaited.
absl::Status WaitUntilJudged(const Connection& server, const std::string& run) {
  Progress progress("", Progress::Elsewhere::kLineNowAndThen);
  WorkerWatchdog watchdog;
  std::optional<uint64_t> newest;
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const auto summary, server.Summary(run, {}));
    if (summary.counts().pending() == 0) return absl::OkStatus();
    if (!newest) newest = summary.newest_ticket();
    if (IsLive(summary) && summary.oldest_pending_ticket() > *newest) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(watchdog.Check(summary));
    const v1::Counts& counts = summary.counts();
    progress.Show(absl::StrCat("judged ", WithCommas(StoredCalls(counts) - counts.pending()),
                               " of ", Counted(StoredCalls(counts), "call"), ", ",
                               WithCommas(counts.failed()), " failed"));
    absl::SleepFor(kVerdictPoll);
  }
}

absl::StatusOr<v1::GetSummaryResponse> SummaryWithRanksCompared(const Connection& server,
                                                                const VerdictQuery& query) {
  Progress progress("counting the calls");
  ABSL_ASSIGN_OR_RETURN(auto summary,
                        server.Summary(query.run, query.filter, {.find_last_passes = true}));
  // The server takes up the last steps only a moment after their last verdict.
  constexpr uint32_t kFewSteps = 2;
  const bool soon = summary.uncompared_steps() <= kFewSteps && summary.counts().pending() == 0;
  if (summary.uncompared_steps() == 0 || !(query.wait || soon)) return summary;
  progress.Show("comparing the ranks");
  return server.Summary(query.run, query.filter, {.compare_ranks = true, .find_last_passes = true});
}

}  // namespace

absl::Status WorkerWatchdog::Check(const v1::GetSummaryResponse& summary) {
  if (summary.worker_problem().empty() || summary.counts().pending() == 0) well_ = absl::Now();
  if (absl::Now() - well_ < kVerdictPatience) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(Counted(summary.counts().pending(), "call"),
                   " cannot be judged: ", summary.worker_problem()));
}

absl::StatusOr<v1::GetSummaryResponse> SettledSummary(const Connection& server,
                                                      const VerdictQuery& query) {
  if (query.wait) ABSL_RETURN_IF_ERROR(WaitUntilJudged(server, query.run));
  ABSL_ASSIGN_OR_RETURN(v1::GetSummaryResponse summary, SummaryWithRanksCompared(server, query));
  ABSL_ASSIGN_OR_RETURN(v1::Completeness completeness, JobFacts(server, query.run));
  AddGapsOf("", summary.completeness(), completeness);
  AddGapsOf("", query.other_gaps, completeness);
  // All that had arrived was awaited, so what is pending now came later.
  if (query.wait && IsLive(summary)) {
    google::protobuf::erase_if(*completeness.mutable_gaps(), [](const v1::Completeness::Gap& gap) {
      return gap.kind() == v1::Completeness::KIND_PENDING;
    });
  }
  AcceptGaps(query.accepted, completeness);
  *summary.mutable_completeness() = std::move(completeness);
  return summary;
}

}  // namespace probe
