// msprobe's four CSV files. docs/standards.md lists their columns.
#pragma once

#include <string>
#include <vector>

#include "cli/connection.h"
#include "common/base/csv_file.h"

namespace probe {

// Writes them for each rank that has a judged call within the request's filter.
absl::Status ExportCsv(const Connection& server, v1::ListResultsRequest request,
                       const std::string& folder, bool chinese_headers);

struct ApiCsvOptions {
  std::string folder;
  std::string time;  // In the files' names.
  bool chinese_headers = false;
  bool ranked = false;  // The names end in the rank.
};

// The same files as msprobe's offline run_ut writes them: the results have a row for each API call,
// with its worst forward and backward outcome. The first two files hold probe's own verdicts.
// `more` are results that the server does not have.
absl::Status ExportApiCsv(const Connection& server, const std::string& run,
                          const std::vector<v1::Result>& more, const ApiCsvOptions& options);

}  // namespace probe
