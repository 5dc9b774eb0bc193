// Exports a server's verdicts as msprobe's CSV files.
#pragma once

#include <span>

#include "cli/runs/connection.h"
#include "msprobe/run_ut/verdict_csv.h"

namespace probe {

// Writes the files for each rank that has a judged call within the request's filter. `more` are
// results that the server does not have.
absl::Status ExportCsv(const Connection& server, v1::ListResultsRequest request,
                       const VerdictCsv::Options& options, std::span<const v1::Result> more = {});

}  // namespace probe
