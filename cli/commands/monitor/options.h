// The options that `probe metrics` and `probe alerts` have in common, and their flags.
#pragma once

#include <string>

#include <CLI/CLI.hpp>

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

// `row` is what the command lists: "reading" or "alert".
void AddMonitorOptions(CLI::App& command, MonitorOptions& options, const std::string& row);

}  // namespace probe
