// Which steps and ranks of two runs belong together.
#pragma once

#include <vector>

#include "comparator/analysis/run_source.h"
#include "probe/v1/compare.pb.h"

namespace probe::compare {

struct StepPair {
  struct Side {
    const SourceAttempt* attempt = nullptr;
    uint64_t step = 0;
  };
  Side tested;
  Side reference;
  // Calls were lost or passed over.
  bool partial = false;
};

// By step and then by rank. Ranks and steps pair by number, or in rising order if the runs have as
// many and share none. Of a rank's attempts the last that has a step counts. Notes in `summary`
// what is left out. FailedPrecondition if nothing pairs.
absl::StatusOr<std::vector<StepPair>> PairPlaces(const RunSource& tested,
                                                 const RunSource& reference,
                                                 v1::CompareSummary& summary);

}  // namespace probe::compare
