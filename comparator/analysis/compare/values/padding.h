// Finds the positions of a batch that no loss reads. Attention kernels differ in what they leave at
// padded positions, and that must neither be a finding nor hide one.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace probe::compare {

// One flag for each row of an activation, whose last dimension is a row: that is one for each
// token.
using RowSet = std::vector<bool>;

// The rows whose error, relative to a typical row of `reference`, is over `allowed`. The two have
// the same size, a multiple of `width`.
RowSet RowsThatDiffer(std::span<const double> tested, std::span<const double> reference,
                      int64_t width, double allowed);

// Whether `rows` has some rows but not all, and `evidence` is zero throughout those. `evidence` is
// the activation's gradient, or a mask of the tokens.
bool IsZeroAt(const RowSet& rows, std::span<const double> evidence);

// Sets those rows to zero. The size of `elements` is a multiple of that of `rows`.
void ClearRows(const RowSet& rows, std::span<double> elements);

}  // namespace probe::compare
