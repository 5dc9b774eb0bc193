// `probe report`: a run's verdicts in a file that others can read without probe.
#pragma once

#include <string>

#include "cli/commands.h"

namespace probe {

struct ReportFiles {
  std::string page;   // Empty: none. A name that ends in .xml stands for `junit`.
  std::string junit;  // Empty: none.
};

struct ReportOptions : VerdictQuery, ReportFiles {
  bool values = false;
  bool verbatim = false;  // Paths and source lines stay as they are.
};
absl::StatusOr<Exit> RunReport(const Connection& server, ReportOptions options);

// Writes the error as the JUnit file, if one was asked for, so that CI never reads an earlier pass.
void ReportError(const std::string& run, ReportFiles files, const absl::Status& error);

}  // namespace probe
