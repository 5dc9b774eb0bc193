#include "comparator/analysis/compare/values/padding.h"

#include <algorithm>
#include <cmath>

namespace probe::compare {

RowSet RowsThatDiffer(std::span<const double> tested, std::span<const double> reference,
                      int64_t width, double allowed) {
  RowSet rows(reference.size() / width);
  double squares = 0;
  for (const double element : reference) squares += std::isfinite(element) ? element * element : 0;
  const double limit = allowed * allowed * squares / static_cast<double>(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    double errors = 0;
    for (size_t i = row * width; i < (row + 1) * width; ++i) {
      if (tested[i] != reference[i])
        errors += (tested[i] - reference[i]) * (tested[i] - reference[i]);
    }
    rows[row] = !(errors <= limit);
  }
  return rows;
}

bool IsZeroAt(const RowSet& rows, std::span<const double> evidence) {
  const auto count = std::count(rows.begin(), rows.end(), true);
  if (count == 0 || count == std::ssize(rows) || evidence.empty() ||
      evidence.size() % rows.size() != 0) {
    return false;
  }
  const size_t width = evidence.size() / rows.size();
  const auto is_zero = [](double element) { return element == 0; };
  for (size_t row = 0; row < rows.size(); ++row) {
    if (rows[row] && !std::ranges::all_of(evidence.subspan(row * width, width), is_zero))
      return false;
  }
  return !std::ranges::all_of(evidence, is_zero);
}

void ClearRows(const RowSet& rows, std::span<double> elements) {
  const size_t width = elements.size() / rows.size();
  for (size_t row = 0; row < rows.size(); ++row) {
    if (rows[row]) std::ranges::fill(elements.subspan(row * width, width), 0);
  }
}

}  // namespace probe::compare
