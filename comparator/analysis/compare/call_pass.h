// Compares one step of one rank call by call. It makes the rows of msprobe's tables, and finds the
// smallest differences between runs that make the same calls.
#pragma once

#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "comparator/analysis/compare/places.h"
#include "comparator/analysis/compare/tracer.h"

namespace probe::compare {

// What lasts from one place to the next.
struct Comparison {
  // Sends what has gathered if that is much, or if nothing has been sent for a while.
  absl::Status Send(bool now);

  RunSource& tested;
  RunSource& reference;
  const v1::CompareOptions& options;
  const int64_t most_tensor_bytes;
  const absl::FunctionRef<bool(v1::CompareResponse&)> take;

  v1::CompareResponse response;
  size_t rows = 0;
  absl::Time next_progress;
  v1::CompareSummary summary;
  absl::flat_hash_set<std::string> used_mappings;
  uint64_t unreadable_files = 0;
};

// Adds the differences to `found`, and returns `history` with this place. `layers` may be null.
absl::StatusOr<History> CompareCalls(Comparison& whole, const StepPair& place,
                                     const LayerNames* layers, const History& history,
                                     Divergences& found);

}  // namespace probe::compare
