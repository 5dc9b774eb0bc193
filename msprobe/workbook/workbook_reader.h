// Reads an .xlsx file a row at a time.
#pragma once

#include <filesystem>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "msprobe/workbook/cells.h"

namespace probe {

// Visits the rows of every sheet, headers too, until `visit` returns false. A blank cell is empty
// text. It holds the workbook's shared strings and one row. Errors name the file.
absl::Status ReadWorkbook(const std::filesystem::path& path,
                          absl::FunctionRef<bool(const std::vector<Cell>&)> visit);

}  // namespace probe
