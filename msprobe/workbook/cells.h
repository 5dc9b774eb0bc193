// The cells and rows of a spreadsheet, as the workbook's reader and writer exchange them.
#pragma once

#include <string>
#include <variant>
#include <vector>

namespace probe {

// A finite number, or text that must never be taken for anything else.
using Cell = std::variant<std::string, double>;

enum class Highlight { kNone, kYellow, kRed };

struct SheetRow {
  std::vector<Cell> cells;
  Highlight highlight = Highlight::kNone;
};

}  // namespace probe
