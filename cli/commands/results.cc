// `probe results` reports a run's verdicts, worst and earliest first.

#include "cli/commands/results.h"

#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/csv_export.h"
#include "cli/runs/monitor_client.h"
#include "cli/runs/name_filters.h"
#include "cli/runs/outage.h"
#include "cli/runs/subject.h"
#include "cli/terminal/conclusion.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/progress.h"
#include "cli/terminal/results_report.h"
#include "cli/terminal/streams.h"
#include "cli/terminal/views.h"
#include "common/base/at_least.h"
#include "common/base/text.h"
#include "common/completeness/capture_gaps.h"

namespace probe {
namespace {

uint64_t RowLimit(const ResultsOptions& options) {
  return options.limit == 0 ? UINT64_MAX : options.limit;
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
    json ? PrintJson(ViewOf(result, summary)) : PrintRow(result);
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
  WorkerWatchdog watchdog;
  absl::Time last_connected = absl::Now();
  bool announced = false;
  // Returns whether there may be more.
  const auto look = [&]() -> absl::StatusOr<bool> {
    const absl::StatusOr<v1::GetSummaryResponse> summary =
        server.Summary(options.run, {}, {.find_last_passes = options.json});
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
    const bool over = HasEnded(*summary) || absl::Now() - last_connected > kVerdictPatience;
    return left > 0 && (!over || summary->counts().pending() + summary->uncompared_steps() > 0);
  };
  for (Outage outage(server);; absl::SleepFor(2 * kVerdictPoll)) {
    const absl::StatusOr<bool> more = look();
    if (outage.Lasts(more.status())) {
      last_connected = absl::Now();
      watchdog = WorkerWatchdog();
    } else if (!more.value_or(false)) {
      return more.status();
    }
  }
}

absl::Status PrintSummaryJson(const Connection& server, const std::string& run,
                              const v1::GetSummaryResponse& summary) {
  ABSL_ASSIGN_OR_RETURN(const v1::FindJobResponse job, server.Job(run));
  const v1::Counts& counts = summary.counts();
  view::Summary row;
  row.set_run(job.run());
  row.set_job(job.job());
  row.set_conclusion(Conclusion(summary));
  row.set_failed(counts.failed());
  row.set_warned(counts.warned());
  row.set_passed(counts.passed());
  row.set_views(counts.views());
  row.set_skipped(counts.skipped());
  row.set_pending(counts.pending());
  row.set_lost(counts.lost());
  if (const auto share = JudgedShare(counts)) row.set_judged_arithmetic(*share);
  *row.mutable_completeness() = ViewOf(summary.completeness(), counts.failed() > 0);
  PrintJson(row);
  return absl::OkStatus();
}

// In place of the report, whose other lines go to standard error.
absl::Status PrintList(const Connection& server, const ResultsOptions& options,
                       const v1::GetSummaryResponse& summary) {
  if (!options.follow) {
    // How far a fault has spread is a question about the whole run.
    ABSL_ASSIGN_OR_RETURN(const auto whole,
                          server.Summary(options.run, {}, {.find_last_passes = true}));
    v1::ListResultsRequest request = RequestFor(options);
    uint64_t left = RowLimit(options);
    ABSL_RETURN_IF_ERROR(PrintRows(server, request, options.json, whole, left));
  }
  if (ExitFor(summary) == Exit::kCouldNotTell) Note(Conclusion(summary));
  Note(CoverageText(summary));
  return absl::OkStatus();
}

// Says of each judged call with a NaN or an infinity whose doing it is.
absl::Status PrintOverflows(const Connection& server, const ResultsOptions& options) {
  constexpr uint64_t kShownOfAKind = 5;
  v1::ListResultsRequest request;
  request.set_run(options.run);
  *request.mutable_filter() = options.filter;
  std::map<v1::Overflow, uint64_t> counts;
  ABSL_RETURN_IF_ERROR(server.ForEachResult(request, [&](const v1::Result& result) {
    const v1::Overflow overflow = result.verdict().overflow();
    if (overflow == v1::OVERFLOW_UNSPECIFIED || ++counts[overflow] > kShownOfAKind) return true;
    Print(absl::StrFormat("%-11s  %s (%s), step %d, id %s%s%s", Word(overflow), result.name(),
                          result.op(), result.step(), IdText(result.id()),
                          result.source().empty() ? "" : ", ", result.source()));
    return true;
  }));
  if (counts.empty()) return absl::OkStatus();
  Print("Calls that gave a NaN or an infinity: ", WithCommas(counts[v1::OVERFLOW_MATHEMATICS]),
        " as the mathematics does, ", WithCommas(counts[v1::OVERFLOW_DEVICE]),
        " through the device's fault, ", WithCommas(counts[v1::OVERFLOW_INHERITED]),
        " from their inputs");
  return absl::OkStatus();
}

}  // namespace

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
        ExportCsv(server, RequestFor(options),
                  {.folder = options.csv_folder, .chinese_headers = options.chinese_headers}));
  }
  return ExitFor(summary);
}

void AddResultsOptions(CLI::App& command, ResultsOptions& options) {
  AddRunName(command, options.run);
  AddVerdictFilter(command, options.filter);
  AddCallFilters(command, options.filter);
  AddAcceptedGaps(command, options.accepted);
  command.add_flag("--summary", options.summary,
                   "Print the exit status, the counts and the gaps as one JSON object");
  command.add_flag("--all", options.all, "List every call, in place of the report");
  command.add_option("--limit", options.limit, "List at most this many calls")->check(AtLeast(1));
  command.add_flag("--json", options.json, "List every call, one JSON object a line");
  CLI::Option* csv =
      command.add_option("--csv", options.csv_folder, "Also write msprobe's four CSV files here");
  command.add_flag("--chinese-headers", options.chinese_headers, "Give them msprobe's own headers")
      ->needs(csv);
}

void AddResultsCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "results",
      .summary = "Report a run's verdicts, worst and earliest first",
      .examples = {{"Wait for the verdicts, and report them", "results first-try --wait"},
                   {"Print failures as they are found", "results first-try --follow"},
                   {"List some of the calls",
                    "results first-try --verdict fail,warn --op '*norm*' --rank 0-3"}}};
  auto& options = line.Keep<ResultsOptions>();
  CLI::App& command = line.Add(
      help,
      [&](const Connection& server) {
        ResolveNamesAloud(server, options.run, options.filter);
        return RunResults(server, options);
      },
      &options.run);
  AddResultsOptions(command, options);
  command.add_flag("--wait", options.wait, "First wait until all that has arrived is judged");
  command.add_flag("--follow", options.follow,
                   "Print failures as they are found, until the run ends");
}

}  // namespace probe
