// What an answer did not see, in the form from which the page takes every headline and colour.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/runs/monitor_client.h"
#include "cli/terminal/views.h"
#include "probe/view/page_runs.pb.h"
#include "web/routes.h"

namespace probe::ui {

using probe::ViewOf;
view::Counts ViewOf(const v1::Counts& counts);

// Adds the gap that a later job of the run leaves if it has not reached the server. The page names
// even a run's latest job by its id, and that job must lack what the run's plain name would lack.
// `whose` is as for AddGapsOf. A dump has no such gap.
absl::Status AddJobGaps(const Subject& subject, std::string_view whose, v1::Completeness& out);

// Adds the gap that the unreadable parts of a dump leave, and a note for each of the first few.
void AddProblems(const std::vector<std::string>& problems, v1::Completeness& out);

// The summary, with the gaps that `probe results` would list.
absl::StatusOr<v1::GetSummaryResponse> VerdictSummary(const Subject& subject,
                                                      const v1::Filter& filter,
                                                      bool find_last_passes = false);

// The gaps that keep `probe alerts` from exiting with 0.
absl::StatusOr<v1::Completeness> AlertCompleteness(const Subject& subject,
                                                   const v1::GetMonitoringResponse& progress);

// How a whole job stands: as `probe results` says, or as `probe alerts` does if the job has only
// the monitor's readings.
struct JobStanding {
  static absl::StatusOr<JobStanding> Of(const Subject& subject);

  v1::GetSummaryResponse summary;
  MonitorTotals monitor;
  bool only_readings = false;
  std::string conclusion;  // "no call failed", or "3 alerts".
  view::Completeness completeness;
};

}  // namespace probe::ui
