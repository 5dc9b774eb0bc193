// The commands that read what the monitor has sent. docs/alerts.md describes them.
#pragma once

#include <string>

#include "cli/connection.h"
#include "cli/output.h"
#include "probe/v1/monitor.pb.h"

namespace probe {

struct MonitorOptions {
  std::string run;
  v1::MonitorFilter filter;
  bool all = false;
  bool follow = false;
  bool json = false;
  std::string csv_file;
};

struct MetricsOptions : MonitorOptions {
  v1::Statistic statistic = v1::STATISTIC_NORM;
  uint32_t points = 0;  // 0: all.
  bool latest = false;
};
absl::StatusOr<Exit> RunMetrics(const Connection& server, const MetricsOptions& options);

struct AlertsOptions : MonitorOptions {
  uint64_t limit = 0;  // 0: none.
  GapKinds accepted;
};
absl::StatusOr<Exit> RunAlerts(const Connection& server, const AlertsOptions& options);

}  // namespace probe
