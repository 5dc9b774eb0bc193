// Which rows of the table are coloured, and why. docs/compare.md lists the rules.
#pragma once

#include <cmath>
#include <string>

#include "msprobe/workbook/cells.h"
#include "probe/v1/compare.pb.h"

namespace probe {

// For the rows of one call, in a table of tensors or of statistics.
class Highlighter {
 public:
  Highlighter(const v1::ComparedCall& call, v1::ComparedPlace::Mode mode);

  // Adds a line to `message` for each rule that gives the colour.
  Highlight Colour(const v1::ComparedRow& row, std::string& message) const;

 private:
  const bool tensors_;
  // A rule that compares an output with each input needs only the best of those.
  bool any_input_ = false;
  double least_magnitude_ = INFINITY;
  double least_share_ = INFINITY;
  double best_ratio_ = -INFINITY;
  double best_cosine_ = -INFINITY;
};

}  // namespace probe
