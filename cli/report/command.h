// `probe report`: a run's verdicts in a file that others can read without probe.
#pragma once

#include <string>

#include "cli/commands.h"

namespace probe {

struct ReportOptions {
  std::string run;
  v1::Filter filter;
  std::string page;   // Empty: none. A name that ends in .xml stands for `junit`.
  std::string junit;  // Empty: none.
  bool values = false;
  bool wait = false;
};
absl::StatusOr<Exit> RunReport(const Connection& server, ReportOptions options);

}  // namespace probe
