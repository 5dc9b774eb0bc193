// Compares what two optimizers add to a weight. The weights themselves would hide a wrong update,
// which is far smaller than they are.
#pragma once

#include <optional>
#include <vector>

#include "comparator/analysis/compare/values/meter.h"

namespace probe::compare {

// Counts the elements that the reference's optimizer moved, and those of them that stayed as they
// were in a tested run that keeps its weights in a narrower type.
struct UpdateTally {
  double moved = 0;
  double lost = 0;
  // Where only statistics are known: the tested run's steps over the reference's, of those extremes
  // of the weights that moved by far more than they are rounded.
  std::vector<double> ratios;
  double roundoff = 0;  // The coarsest that either run has used.
};

// The ratio that most of those have, if it is not 1.
std::optional<double> UpdateRatio(const UpdateTally& tally);

// `before` and `after` are one weight, and `gradient`, which may be null, is its gradient. Elements
// whose gradient is only noise are left out, since Adam may move those either way. Nothing if the
// runs lack the bytes; `tally` is then added to by an estimate from the statistics.
absl::StatusOr<std::optional<Measurement>> MeasureUpdate(const MeasuredPair& before,
                                                         const MeasuredPair& after,
                                                         const MeasuredPair* gradient,
                                                         int64_t most_bytes, UpdateTally& tally);

}  // namespace probe::compare
