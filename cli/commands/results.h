// The report on a run's verdicts, which `probe results` prints, and with which `probe recheck` and
// `probe check` end.
#pragma once

#include <string>

#include <CLI/CLI.hpp>

#include "cli/runs/settled_summary.h"
#include "cli/terminal/output.h"

namespace probe {

struct ResultsOptions : VerdictQuery {
  bool json = false;
  bool summary = false;  // One JSON object, in place of the report.
  bool follow = false;
  bool all = false;        // A row for each call, in place of the report.
  uint64_t limit = 0;      // Of rows; 0 for none.
  bool overflows = false;  // The report goes on to the calls that gave a NaN or an infinity.
  std::string csv_folder;
  bool chinese_headers = false;
};
absl::StatusOr<Exit> RunResults(const Connection& server, const ResultsOptions& options);

// The flags that `results` and `recheck` have in common.
void AddResultsOptions(CLI::App& command, ResultsOptions& options);

}  // namespace probe
