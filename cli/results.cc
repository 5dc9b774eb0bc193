#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "cli/commands.h"
#include "cli/conclusion.h"
#include "cli/csv_export.h"
#include "cli/diagnosis/commands.h"
#include "cli/findings.h"
#include "cli/json_output.h"
#include "cli/monitor/monitor_client.h"
#include "cli/outage.h"
#include "cli/progress.h"
#include "cli/report.h"
#include "cli/sources.h"
#include "cli/terminal.h"
#include "common/base/text.h"
#include "common/completeness/capture_gaps.h"
#include "common/config/client_config.h"
#include "common/config/policy_config.h"

namespace probe {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(100);
// Longer than it takes to replace a worker, or for a cut-off rank to come back.
constexpr absl::Duration kPatience = absl::Seconds(15);

uint64_t RowLimit(const ResultsOptions& options) {
  return options.limit == 0 ? UINT64_MAX : options.limit;
}

// Says when calls have been pending for a while with no worker to judge them.
class Watchdog {
 public:
  absl::Status Check(const v1::GetSummaryResponse& summary) {
    if (summary.worker_problem().empty() || summary.counts().pending() == 0) well_ = absl::Now();
    if (absl::Now() - well_ < kPatience) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat(Counted(summary.counts().pending(), "call"),
                     " cannot be judged: ", summary.worker_problem()));
  }

 private:
  absl::Time well_ = absl::Now();
};

// While training goes on, calls may arrive for ever; then only those that had arrived are awaited.
absl::Status WaitUntilJudged(const Connection& server, const std::string& run) {
  Progress progress("", Progress::Elsewhere::kLineNowAndThen);
  Watchdog watchdog;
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
    absl::SleepFor(kPoll);
  }
}

void PrintRow(const v1::Result& result) {
  PrintColoured(
      result.verdict().outcome(),
      absl::StrFormat("%-7s %-12s step %-3d %-34s %s  %s", Word(result.verdict().outcome()),
                      IdText(result.id()), result.step(), result.op(), result.name(),
                      result.verdict().reason()));
}

v1::ListResultsRequest RequestFor(const ResultsOptions& options) {
  v1::ListResultsRequest request;
  request.set_run(options.run);
  *request.mutable_filter() = options.filter;
  return request;
}

// Prints rows until `left` runs out.
absl::Status PrintRows(const Connection& server, v1::ListResultsRequest& request, bool json,
                       const v1::GetSummaryResponse& summary, uint64_t& left) {
  ABSL_RETURN_IF_ERROR(server.ForEachResult(request, [&](const v1::Result& result) {
    json ? PrintJson(result, summary) : PrintRow(result);
    return --left > 0;
  }));
  return FlushOutput();
}

// Prints verdicts as they are given, until every rank has gone and every call is judged.
absl::Status Follow(const Connection& server, const ResultsOptions& options, uint64_t left) {
  v1::ListResultsRequest request = RequestFor(options);
  request.set_order(v1::ListResultsRequest::ORDER_JUDGED);
  if (!options.json && !options.all && options.filter.outcomes().empty()) {
    request.mutable_filter()->add_outcomes(v1::OUTCOME_FAIL);
    request.mutable_filter()->add_outcomes(v1::OUTCOME_WARN);
  }
  Watchdog watchdog;
  absl::Time last_connected = absl::Now();
  bool announced = false;
  // Returns whether there may be more.
  const auto look = [&]() -> absl::StatusOr<bool> {
    const absl::StatusOr<v1::GetSummaryResponse> summary = server.Summary(options.run, {});
    // Once a page has been read, the run has been deleted.
    if (absl::IsNotFound(summary.status()) && request.page_token().empty()) {
      ABSL_RETURN_IF_ERROR(RefuseToAwaitDump(options.run));
      if (!std::exchange(announced, true))
        Note("waiting for the run \"", options.run, "\" to begin");
      return true;
    }
    ABSL_RETURN_IF_ERROR(summary.status());
    ABSL_RETURN_IF_ERROR(watchdog.Check(*summary));
    ABSL_RETURN_IF_ERROR(PrintRows(server, request, options.json, *summary, left));
    if (IsLive(*summary)) last_connected = absl::Now();
    const bool over = HasEnded(*summary) || absl::Now() - last_connected > kPatience;
    return left > 0 && (!over || summary->counts().pending() + summary->uncompared_steps() > 0);
  };
  for (Outage outage(server);; absl::SleepFor(2 * kPoll)) {
    const absl::StatusOr<bool> more = look();
    if (outage.Lasts(more.status())) {
      last_connected = absl::Now();
      watchdog = Watchdog();
    } else if (!more.value_or(false)) {
      return more.status();
    }
  }
}

absl::StatusOr<v1::GetSummaryResponse> SummaryWithRanksCompared(const Connection& server,
                                                                const VerdictQuery& query) {
  Progress progress("counting the calls");
  ABSL_ASSIGN_OR_RETURN(auto summary, server.Summary(query.run, query.filter));
  // The server takes up the last steps only a moment after their last verdict.
  constexpr uint32_t kFewSteps = 2;
  const bool soon = summary.uncompared_steps() <= kFewSteps && summary.counts().pending() == 0;
  if (summary.uncompared_steps() == 0 || !(query.wait || soon)) return summary;
  progress.Show("comparing the ranks");
  return server.SummaryAfterComparingRanks(query.run, query.filter);
}

absl::Status PrintSummaryJson(const Connection& server, const std::string& run,
                              const v1::GetSummaryResponse& summary) {
  ABSL_ASSIGN_OR_RETURN(const v1::FindJobResponse job, server.Job(run));
  const v1::Counts& counts = summary.counts();
  nlohmann::ordered_json object = {{"run", job.run()},
                                   {"job", job.job()},
                                   {"status", static_cast<int>(ExitFor(summary))},
                                   {"conclusion", Conclusion(summary)},
                                   {"failed", counts.failed()},
                                   {"warned", counts.warned()},
                                   {"passed", counts.passed()},
                                   {"views", counts.views()},
                                   {"skipped", counts.skipped()},
                                   {"pending", counts.pending()},
                                   {"lost", counts.lost()}};
  object.update(ToJson(summary.completeness()));
  PrintJsonObject(object);
  return absl::OkStatus();
}

// In place of the report, whose other lines go to standard error.
absl::Status PrintList(const Connection& server, const ResultsOptions& options,
                       const v1::GetSummaryResponse& summary) {
  if (!options.follow) {
    // How far a fault has spread is a question about the whole run.
    ABSL_ASSIGN_OR_RETURN(const auto whole, server.Summary(options.run, {}));
    v1::ListResultsRequest request = RequestFor(options);
    uint64_t left = RowLimit(options);
    ABSL_RETURN_IF_ERROR(PrintRows(server, request, options.json, whole, left));
  }
  if (ExitFor(summary) == Exit::kCouldNotTell) Note(Conclusion(summary));
  Note(CoverageText(summary));
  return absl::OkStatus();
}

}  // namespace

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

absl::StatusOr<Exit> RunResults(const Connection& server, const ResultsOptions& options) {
  if (options.follow) ABSL_RETURN_IF_ERROR(Follow(server, options, RowLimit(options)));
  ABSL_ASSIGN_OR_RETURN(auto summary, SettledSummary(server, options));
  ABSL_ASSIGN_OR_RETURN(const MonitorTotals monitor, MonitorTotalsOf(server, options.run));
  if (monitor.readings > 0) {
    summary.mutable_completeness()->add_notes(
        absl::StrCat("Monitor: ", Counted(monitor.alerts, "alert"), " in ", monitor.Text(),
                     "; see `probe alerts` and `probe metrics`"));
  }
  const bool found = summary.counts().failed() > 0;
  if (options.summary) {
    ABSL_RETURN_IF_ERROR(PrintSummaryJson(server, options.run, summary));
  } else if (options.json || options.all || options.limit > 0 ||
             !options.filter.outcomes().empty()) {
    ABSL_RETURN_IF_ERROR(PrintList(server, options, summary));
    Conclude(found, summary.completeness(), /*aside=*/true);
  } else {
    if (options.follow) Print();
    PrintReport(options.run, summary);
    Conclude(found, summary.completeness(), /*aside=*/false);
    PrintNextSteps(options.run, summary);
    if (options.overflows || ChecksOverflow(summary.attempts()))
      ABSL_RETURN_IF_ERROR(PrintOverflows(server, options));
  }
  if (!options.csv_folder.empty()) {
    const Progress progress("writing the CSV files");
    ABSL_RETURN_IF_ERROR(
        ExportCsv(server, RequestFor(options), options.csv_folder, options.chinese_headers));
  }
  return ExitFor(summary);
}

absl::StatusOr<Exit> RunRecheck(const Connection& server, const RecheckOptions& options,
                                ResultsOptions results) {
  v1::Policy policy;
  if (!options.config.empty()) {
    ABSL_ASSIGN_OR_RETURN(ConfigObject file, ConfigObject::Load(options.config));
    file.Allow(TaskNames());
    file.Allow(ClientKeys());
    policy = ReadPolicy(file);
    std::vector<std::string> warnings;
    const absl::Status status = file.Finish(warnings);
    for (const std::string& warning : warnings) Note("warning: ", warning);
    ABSL_RETURN_IF_ERROR(status);
  }
  if (!options.standard.empty()) {
    const std::optional<v1::Standard> standard = StandardNamed(options.standard);
    if (!standard)
      return absl::InvalidArgumentError("--standard must be one of " + StandardWords());
    policy.add_rules()->set_standard(*standard);
  }
  ABSL_ASSIGN_OR_RETURN(const v1::RecheckResponse response, server.Recheck(results.run, policy));
  if (response.kept_calls() > 0) {
    Note("the server's retention has removed the tensors of ",
         Counted(response.kept_calls(), "call"), ", whose verdicts stay as they were");
  }
  results.wait = true;
  return RunResults(server, results);
}

}  // namespace probe
