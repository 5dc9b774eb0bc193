// msprobe's four CSV files. docs/standards.md lists their columns.
#pragma once

#include <string>

#include "cli/connection.h"

namespace probe {

// Writes them for each rank that has a judged call within the request's filter.
absl::Status ExportCsv(const Connection& server, v1::ListResultsRequest request,
                       const std::string& folder, bool chinese_headers);

// One cell of text: quoted if need be, and never read as a formula.
std::string CsvText(std::string_view text);

}  // namespace probe
