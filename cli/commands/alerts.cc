// `probe alerts` names the earliest tensor that the monitor saw misbehave. docs/alerts.md
// describes it.

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "cli/commands/commands.h"
#include "cli/commands/monitor/non_finite.h"
#include "cli/commands/monitor/options.h"
#include "cli/commands/monitor/rows.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/monitor_client.h"
#include "cli/runs/name_filters.h"
#include "cli/terminal/conclusion.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/monitor_text.h"
#include "common/base/at_least.h"

namespace probe {
namespace {

struct AlertsOptions : MonitorOptions {
  uint64_t limit = 0;  // 0: none.
  GapKinds accepted;
};

constexpr size_t kReportedAlerts = 12;

v1::ListAlertsRequest RequestFor(const AlertsOptions& options) {
  v1::ListAlertsRequest request;
  request.set_run(options.run);
  *request.mutable_filter() = options.filter;
  return request;
}

void PrintRow(const v1::RaisedAlert& alert) {
  PrintColoured(
      v1::OUTCOME_FAIL,
      absl::StrFormat("ALERT  step %-6d rank %-4s %-19s %s  %s  (%s)", alert.step(),
                      RankText(alert.rank(), alert.attempt()), Word(alert.series().stream()),
                      SeriesText(alert.series()), AlertFigures(alert), alert.rule()));
}

// Returns how many there were.
absl::StatusOr<uint64_t> ListAlerts(const MonitorClient& monitor, const AlertsOptions& options) {
  v1::ListAlertsRequest request = RequestFor(options);
  if (options.follow) request.set_order(v1::ListAlertsRequest::ORDER_RAISED);
  RowOutput output(options, view::Alert());
  ABSL_RETURN_IF_ERROR(output.Flush());
  uint64_t count = 0;
  const auto look = [&]() -> absl::StatusOr<bool> {
    ABSL_RETURN_IF_ERROR(monitor.ForEachAlert(request, [&](const v1::RaisedAlert& alert) {
      output.wanted() ? output.Add(ViewOf(alert)) : PrintRow(alert);
      return ++count != options.limit;
    }));
    ABSL_RETURN_IF_ERROR(output.Flush());
    return options.limit == 0 || count < options.limit;
  };
  ABSL_RETURN_IF_ERROR(options.follow ? monitor.Follow(options.run, look) : look().status());
  if (!options.csv_file.empty()) Note("wrote ", Counted(count, "alert"), " to ", options.csv_file);
  return count;
}

absl::Status PrintNextSteps(const Connection& server, const std::string& run,
                            const v1::RaisedAlert& earliest) {
  ABSL_ASSIGN_OR_RETURN(const auto summary, server.Summary(run, {}));
  const std::string word = absl::StrCat(run.starts_with('-') ? "-- " : "", ShellWord(run));
  Print("Next: probe metrics --stream ", Word(earliest.series().stream()),
        " --name=", ShellWord(earliest.series().name()), " ", word);
  if (const uint64_t calls = StoredCalls(summary.counts()); calls > 0) {
    Print("      probe results ", word, ", for the ", Counted(calls, "call"),
          " that the run has captured");
  }
  return absl::OkStatus();
}

// Returns whether there is any.
absl::StatusOr<bool> PrintReport(const Connection& server, const AlertsOptions& options,
                                 const MonitorTotals& totals,
                                 const v1::Completeness& completeness) {
  v1::ListAlertsRequest request = RequestFor(options);
  request.set_page_size(kReportedAlerts + 1);
  std::vector<v1::RaisedAlert> alerts;
  ABSL_RETURN_IF_ERROR(
      MonitorClient(server).ForEachAlert(request, [&](const v1::RaisedAlert& alert) {
        alerts.push_back(alert);
        return alerts.size() <= kReportedAlerts;
      }));
  if (const std::string gap = GapHeadline(completeness); alerts.empty() && !gap.empty()) {
    Print("Run ", options.run, ": ", gap);
    Print("Searched ", totals.Text());
    return false;
  }
  Print("Run ", options.run, ": ",
        totals.alerts == 0 ? "no alert" : Counted(totals.alerts, "alert"), " in ", totals.Text());
  if (alerts.empty()) {
    if (totals.alerts > 0) Print("None of them meets the filters");
    return false;
  }
  const v1::RaisedAlert& first = alerts.front();
  Print();
  PrintColoured(v1::OUTCOME_FAIL, "EARLIEST  " + PlaceText(first.step(), first.rank(),
                                                           first.attempt(), first.series()));
  PrintField("value", AlertFigures(first));
  // A rank's own messages begin with the rule's name, and the server's do not.
  const std::string_view message =
      absl::StripPrefix(first.message(), absl::StrCat(first.rule(), ": "));
  PrintField("rule", absl::StrCat(first.rule(), message.empty() ? "" : ": ", message));
  Print();
  for (size_t i = 1; i < std::min(alerts.size(), kReportedAlerts); ++i) PrintRow(alerts[i]);
  if (alerts.size() > kReportedAlerts) Print("... and more; --all lists every one");
  if (alerts.size() > 1) Print();
  ABSL_RETURN_IF_ERROR(PrintNextSteps(server, options.run, first));
  return true;
}

// A filter that no reading meets could have found nothing, which must not pass for all being well.
absl::Status ExpectChosenReadings(const MonitorClient& monitor, const AlertsOptions& options,
                                  const MonitorTotals& totals) {
  v1::ReadCurvesRequest request;
  request.set_run(options.run);
  *request.mutable_filter() = options.filter;
  request.mutable_filter()->clear_rules();
  if (request.filter().ByteSizeLong() == 0) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const bool any, monitor.HasReadings(request));
  if (any) return absl::OkStatus();
  return absl::NotFoundError("no reading meets the filters; the run has " + totals.Text());
}

// Whether some rule raised an alert on it.
absl::StatusOr<bool> HasAlert(const MonitorClient& monitor, const std::string& run,
                              const NonFiniteReading& reading) {
  v1::ListAlertsRequest request;
  request.set_run(run);
  v1::MonitorFilter& filter = *request.mutable_filter();
  filter.add_series(reading.series.id());
  filter.add_ranks(reading.rank);
  filter.add_attempts(reading.attempt);
  v1::MonitorFilter::Steps& steps = *filter.add_steps();
  steps.set_first(reading.point.step());
  steps.set_last(reading.point.step());
  bool any = false;
  ABSL_RETURN_IF_ERROR(monitor.ForEachAlert(request, [&](const v1::RaisedAlert&) {
    any = true;
    return false;
  }));
  return any;
}

// With no rule for it, or on all ranks at once, a NaN raises nothing, and is not all being well.
absl::Status ExpectFiniteReadings(const MonitorClient& monitor, const AlertsOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const auto earliest,
                        EarliestNonFinite(monitor, options.run, options.filter));
  if (!earliest) return absl::OkStatus();
  // One who asks only about other rules has chosen to leave its alert out.
  if (const auto& rules = options.filter.rules();
      !rules.empty() && std::ranges::count(rules, "AnomalyNan") == 0) {
    ABSL_ASSIGN_OR_RETURN(const bool seen, HasAlert(monitor, options.run, *earliest));
    if (seen) return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrCat("some readings are not finite, and the rule AnomalyNan did not look at them; "
                   "the earliest is at ",
                   earliest->Text()));
}

absl::StatusOr<Exit> RunAlerts(const Connection& server, const AlertsOptions& options) {
  const MonitorClient monitor(server);
  bool found = false;
  if (options.follow) {
    ABSL_ASSIGN_OR_RETURN(const uint64_t count, ListAlerts(monitor, options));
    found = count > 0;
  }
  ABSL_ASSIGN_OR_RETURN(const auto progress, monitor.Progress(options.run, /*compare_peers=*/true));
  const MonitorTotals totals(progress);
  ABSL_RETURN_IF_ERROR(ExpectReadings(options.run, totals));
  ABSL_ASSIGN_OR_RETURN(v1::Completeness completeness,
                        CompletenessOfReadings(server, options.run, options.filter, progress));
  AcceptGaps(options.accepted, completeness);
  const bool lists = options.all || options.json || !options.csv_file.empty() || options.limit > 0;
  if (!lists) {
    if (found) Print();
    ABSL_ASSIGN_OR_RETURN(found, PrintReport(server, options, totals, completeness));
  } else if (!options.follow) {
    ABSL_ASSIGN_OR_RETURN(const uint64_t count, ListAlerts(monitor, options));
    found = count > 0;
    Note(Counted(totals.alerts, "alert"), " in ", totals.Text());
  }
  const Exit exit = Conclude(found, completeness, /*aside=*/lists);
  if (found) return exit;
  ABSL_RETURN_IF_ERROR(ExpectChosenReadings(monitor, options, totals));
  if (totals.some_non_finite) ABSL_RETURN_IF_ERROR(ExpectFiniteReadings(monitor, options));
  return exit;
}

}  // namespace

void AddAlertsCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "alerts",
      .summary = "Name the earliest tensor that misbehaved, across ranks",
      .examples = {{"The earliest tensor that misbehaved", "alerts long-run"},
                   {"Wait for the first alert", "alerts long-run --follow --limit 1"}}};
  auto& options = line.Keep<AlertsOptions>();
  CLI::App& command = line.Add(help, [&](const Connection& server) {
    ResolveNamesAloud(server, options.run, options.filter);
    return RunAlerts(server, options);
  });
  AddMonitorOptions(command, options, "alert");
  AddList(command, "--rule", "Only these rules: AnomalyTurbulence, AnomalyNan, PeerDeparture",
          [&options](const std::string& rule) {
            options.filter.add_rules(rule);
            return rule == "AnomalyTurbulence" || rule == "AnomalyNan" || rule == "PeerDeparture";
          });
  AddAcceptedGaps(command, options.accepted);
  command.add_option("--limit", options.limit, "List at most this many")->check(AtLeast(1));
}

}  // namespace probe
