#include "absl/status/status_macros.h"
#include "absl/time/time.h"
#include "cli/commands.h"
#include "cli/findings.h"
#include "cli/json_output.h"
#include "cli/monitor/monitor_client.h"
#include "common/quantities.h"
#include "common/text.h"

namespace probe {

absl::StatusOr<Exit> RunRuns(const Connection& server, bool json) {
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Run> runs, server.Runs());
  std::ranges::stable_sort(runs, {}, &v1::Run::created_unix_seconds);
  std::vector<std::vector<std::string>> rows = {{"RUN", "STARTED", "RANKS", "CALLS", "FAILED",
                                                 "WARNED", "SKIPPED", "PENDING", "LOST", "SIZE"}};
  bool monitored = false;
  for (const v1::Run& run : runs) {
    ABSL_ASSIGN_OR_RETURN(const MonitorTotals monitor, MonitorTotalsOf(server, run.name()));
    monitored = monitored || monitor.readings > 0;
    if (json) {
      nlohmann::ordered_json object = ToJson(run);
      object["readings"] = monitor.readings;
      object["alerts"] = monitor.alerts;
      PrintJsonObject(object);
    }
    const v1::Counts& c = run.counts();
    rows.push_back(
        {run.name(),
         absl::FormatTime("%Y-%m-%d %H:%M", absl::FromUnixSeconds(run.created_unix_seconds()),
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
  return Exit::kNothingFound;
}

}  // namespace probe
