#include <set>

#include "absl/status/status_macros.h"
#include "absl/time/time.h"
#include "cli/commands.h"
#include "cli/findings.h"
#include "cli/json_output.h"
#include "cli/monitor/monitor_client.h"
#include "common/base/quantities.h"
#include "common/base/text.h"
#include "common/record/jobs.h"

namespace probe {

std::vector<v1::Run> LatestJobs(std::vector<v1::Run> jobs) {
  std::ranges::stable_sort(jobs, std::greater(), &v1::Run::started_unix_micros);
  std::set<std::string> seen;
  std::erase_if(jobs, [&](const v1::Run& job) { return !seen.insert(job.name()).second; });
  std::ranges::reverse(jobs);
  return jobs;
}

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
      nlohmann::ordered_json object = ToJson(run);
      object["readings"] = monitor.readings;
      object["alerts"] = monitor.alerts;
      PrintJsonObject(object);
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

}  // namespace probe
