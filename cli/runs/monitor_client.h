// Asks for the monitor's readings and alerts.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/runs/connection.h"
#include "probe/v1/monitor.pb.h"

namespace probe {

// Thread-safe.
class MonitorClient {
 public:
  explicit MonitorClient(const Connection& server) : server_(server) {}

  // See GetMonitoringRequest.compare_peers.
  absl::StatusOr<v1::GetMonitoringResponse> Progress(const std::string& run,
                                                     bool compare_peers = false) const;
  absl::StatusOr<std::vector<v1::Series>> Series(const std::string& run,
                                                 const v1::MonitorFilter& filter) const;
  // Visits the curves, and leaves in `request.after` how far they went.
  absl::Status ForEachCurve(v1::ReadCurvesRequest& request,
                            absl::FunctionRef<void(const v1::Curve&)> visit) const;
  // Whether the request chooses any reading. It stops at the first page.
  absl::StatusOr<bool> HasReadings(const v1::ReadCurvesRequest& request) const;
  // Visits alerts to the last page, or until `visit` returns false. Leaves in `request` the token
  // with which to go on.
  absl::Status ForEachAlert(v1::ListAlertsRequest& request,
                            absl::FunctionRef<bool(const v1::RaisedAlert&)> visit) const;

  // Calls `look` whenever more has arrived, until it returns false, or every rank has gone and all
  // is compared. It waits for a run that has not begun. NotFound if it ends with no readings.
  absl::Status Follow(const std::string& run, absl::FunctionRef<absl::StatusOr<bool>()> look) const;

 private:
  absl::Status AwaitReadings(const std::string& run) const;

  Connection server_;
};

// All the attempts of a run in one.
struct MonitorTotals {
  explicit MonitorTotals(const v1::GetMonitoringResponse& progress);
  // "1,200 readings of steps 0 to 99, from 4 ranks".
  std::string Text() const;

  uint64_t readings = 0;
  uint64_t alerts = 0;
  uint64_t first_step = UINT64_MAX;  // Above `last_step` until a step is whole.
  uint64_t last_step = 0;
  uint32_t ranks = 0;
  uint32_t expected_ranks = 0;
  bool connected = false;
  bool some_non_finite = false;
};

// For a command that is not about the monitor. Empty if the run has just been deleted.
absl::StatusOr<MonitorTotals> MonitorTotalsOf(const Connection& server, const std::string& run);

// NotFound, saying how readings come about, if the run has none.
absl::Status ExpectReadings(const std::string& run, const MonitorTotals& totals);

// What is missing from the readings that `filter` chooses, and which job they are of.
absl::StatusOr<v1::Completeness> CompletenessOfReadings(const Connection& server,
                                                        const std::string& run,
                                                        const v1::MonitorFilter& filter,
                                                        const v1::GetMonitoringResponse& progress);

}  // namespace probe
