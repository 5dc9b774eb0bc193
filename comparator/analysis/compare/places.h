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

// One step of both runs.
struct StepPlaces {
  std::vector<StepPair> pairs;  // By rank; never empty.
  // Every rank that has the step, whether or not the other run has a rank of that number.
  std::vector<StepPair::Side> tested;
  std::vector<StepPair::Side> reference;
};

struct Places {
  std::vector<StepPlaces> steps;  // Never empty.
  // The ranks that only one run has. They are a gap unless their values can be joined.
  v1::Completeness unpaired_ranks;
};

// Ranks and steps pair by number, or in rising order if the runs have as many and share none. Of a
// rank's attempts the last that has a step counts. Notes in `summary` what else is left out.
// FailedPrecondition if nothing pairs.
absl::StatusOr<Places> PairPlaces(const RunSource& tested, const RunSource& reference,
                                  v1::CompareSummary& summary);

}  // namespace probe::compare
