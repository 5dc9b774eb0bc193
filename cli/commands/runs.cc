// `probe runs` lists the server's runs.

#include "absl/status/status_macros.h"
#include "absl/time/time.h"
#include "cli/commands/commands.h"
#include "cli/runs/monitor_client.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/views.h"
#include "common/base/quantities.h"
#include "common/base/text.h"
#include "common/record/jobs.h"

namespace probe {
namespace {

absl::StatusOr<Exit> RunRuns(const Connection& server, bool all_jobs, bool json) {
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Run> jobs, server.Runs());
  std::ranges::stable_sort(jobs, {}, &v1::Run::started_unix_micros);
  const std::vector<v1::Run> runs = all_jobs ? jobs : LatestJobs(jobs);
  std::vector<std::vector<std::string>> rows = {{"RUN", "JOB", "STARTED", "RANKS", "CALLS",
                                                 "FAILED", "WARNED", "SKIPPED", "PENDING", "LOST",
                                                 "SIZE"}};
  bool monitored = false;
  for (const v1::Run& run : runs) {
    ABSL_ASSIGN_OR_RETURN(const MonitorTotals monitor,
                          MonitorTotalsOf(server, JobName(run.name(), run.job())));
    monitored = monitored || monitor.readings > 0;
    if (json) {
      view::Run row = ViewOf(run);
      row.set_readings(monitor.readings);
      row.set_alerts(monitor.alerts);
      PrintJson(row);
    }
    const v1::Counts& c = run.counts();
    rows.push_back(
        {run.name(), run.job(),
         absl::FormatTime("%Y-%m-%d %H:%M", absl::FromUnixMicros(run.started_unix_micros()),
                          absl::LocalTimeZone()),
         WithCommas(run.ranks()), WithCommas(StoredCalls(c)), WithCommas(c.failed()),
         WithCommas(c.warned()), WithCommas(c.skipped()), WithCommas(c.pending()),
         WithCommas(c.lost()), BytesText(run.size_bytes())});
    if (monitor.readings > 0)
      rows.back().insert(rows.back().end(),
                         {WithCommas(monitor.readings), WithCommas(monitor.alerts)});
  }
  if (monitored) rows.front().insert(rows.front().end(), {"READINGS", "ALERTS"});
  if (runs.empty()) Note("the server has no runs yet");
  if (!json && !runs.empty()) PrintTable(rows);
  if (!json && runs.size() < jobs.size()) {
    Print("Not listed: ", Counted(jobs.size() - runs.size(), "earlier job"),
          ". --all lists them, and NAME@JOB chooses one.");
  }
  return Exit::kNothingFound;
}

}  // namespace

void AddRunsCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "runs",
      .summary = "List the server's runs, each with its latest job",
      .examples = {
          {"List the runs of this host's server", "runs --tls-path certs"},
          {"The same of another host's, for a script", "runs --server bench:59208 --json"}}};
  auto& all_jobs = line.Keep<bool>();
  auto& json = line.Keep<bool>();
  CLI::App& command =
      line.Add(help, [&](const Connection& server) { return RunRuns(server, all_jobs, json); });
  command.add_flag("--all", all_jobs, "List the earlier jobs too");
  command.add_flag("--json", json, "One JSON object a line");
}

}  // namespace probe
