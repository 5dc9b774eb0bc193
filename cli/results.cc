

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "cli/commands.h"
#include "cli/csv_export.h"
#include "cli/diagnosis/commands.h"
#include "cli/findings.h"
#include "cli/json_output.h"
#include "cli/monitor/monitor_client.h"
#include "cli/progress.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "common/client_config.h"
#include "common/policy_config.h"
#include "common/text.h"

namespace probe {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(100);
// Longer than it takes to replace a worker, or for a cut-off rank to come back.
constexpr absl::Duration kPatience = absl::Seconds(15);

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
    const bool live = std::ranges::any_of(summary.attempts(), &v1::Attempt::connected);
    if (live && summary.oldest_pending_ticket() > *newest) return absl::OkStatus();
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
  for (bool announced = false; left > 0; absl::SleepFor(2 * kPoll)) {
    const absl::StatusOr<v1::GetSummaryResponse> summary = server.Summary(options.run, {});
    if (absl::IsNotFound(summary.status())) {
      if (!std::exchange(announced, true))
        Note("waiting for the run \"", options.run, "\" to begin");
      continue;
    }
    ABSL_RETURN_IF_ERROR(summary.status());
    ABSL_RETURN_IF_ERROR(watchdog.Check(*summary));
    ABSL_RETURN_IF_ERROR(PrintRows(server, request, options.json, *summary, left));
    if (std::ranges::any_of(summary->attempts(), &v1::Attempt::connected))
      last_connected = absl::Now();
    const bool over = std::ranges::all_of(summary->attempts(), &v1::Attempt::finished) ||
                      absl::Now() - last_connected > kPatience;
    if (over && summary->counts().pending() + summary->uncompared_steps() == 0) break;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::GetSummaryResponse> SettledSummary(const Connection& server,
                                                      const std::string& run,
                                                      const v1::Filter& filter, bool wait) {
  if (wait) ABSL_RETURN_IF_ERROR(WaitUntilJudged(server, run));
  Progress progress("counting the calls");
  ABSL_ASSIGN_OR_RETURN(auto summary, server.Summary(run, filter));
  // The server takes up the last steps only a moment after their last verdict.
  constexpr uint32_t kFewSteps = 2;
  const bool soon = summary.uncompared_steps() <= kFewSteps && summary.counts().pending() == 0;
  if (summary.uncompared_steps() == 0 || !(wait || soon)) return summary;
  progress.Show("comparing the ranks");
  return server.SummaryAfterComparingRanks(run, filter);
}

absl::StatusOr<uint64_t> UnchosenCalls(const Connection& server, const std::string& run,
                                       const v1::Filter& filter,
                                       const v1::GetSummaryResponse& chosen) {
  if (filter.ByteSizeLong() == 0 || StoredCalls(chosen.counts()) > 0) return 0;
  ABSL_ASSIGN_OR_RETURN(const auto whole, server.Summary(run, {}));
  return StoredCalls(whole.counts());
}

absl::StatusOr<Exit> RunResults(const Connection& server, const ResultsOptions& options) {
  uint64_t left = options.limit == 0 ? UINT64_MAX : options.limit;
  if (options.follow) ABSL_RETURN_IF_ERROR(Follow(server, options, left));
  ABSL_ASSIGN_OR_RETURN(const auto summary,
                        SettledSummary(server, options.run, options.filter, options.wait));
  const bool rows =
      options.json || options.all || options.limit > 0 || !options.filter.outcomes().empty();
  if (rows && !options.follow) {
    // How far a fault has spread is a question about the whole run.
    ABSL_ASSIGN_OR_RETURN(const auto whole, server.Summary(options.run, {}));
    v1::ListResultsRequest request = RequestFor(options);
    ABSL_RETURN_IF_ERROR(PrintRows(server, request, options.json, whole, left));
  }
  ABSL_ASSIGN_OR_RETURN(const MonitorTotals monitor, MonitorTotalsOf(server, options.run));
  const std::string readings =
      absl::StrCat("Monitor: ", Counted(monitor.alerts, "alert"), " in ", monitor.Text(),
                   "; see `probe alerts` and `probe metrics`");
  ABSL_ASSIGN_OR_RETURN(const uint64_t unchosen,
                        UnchosenCalls(server, options.run, options.filter, summary));
  if (rows) {
    if (unchosen > 0) Note(Conclusion(summary, unchosen));
    Note(CoverageText(summary, unchosen));
    for (const std::string& line : Caveats(summary, monitor.readings > 0)) Note(line);
    if (monitor.readings > 0) Note(readings);
  } else {
    if (options.follow) Print();
    PrintReport(options.run, summary, monitor.readings > 0, unchosen);
    if (monitor.readings > 0) Print(readings);
    if (options.overflows || ChecksOverflow(summary))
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
