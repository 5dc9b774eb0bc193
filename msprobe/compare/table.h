// msprobe's table of a comparison: its columns and its cells.
#pragma once

#include <string>
#include <vector>

#include "msprobe/workbook/cells.h"
#include "probe/v1/compare.pb.h"

namespace probe {

struct TableLayout {
  v1::ComparedPlace::Mode mode = v1::ComparedPlace::MODE_STATISTICS;
  bool stacks = false;

  std::vector<std::string> Header() const;
  // The columns that merge_result may take.
  std::vector<std::string> Metrics() const;

  // One for each of the call's rows.
  std::vector<SheetRow> Rows(const v1::ComparedCall& call) const;
  // Whether the row's verdict says that something is wrong.
  bool Suspects(const v1::ComparedRow& row) const;
};

}  // namespace probe
