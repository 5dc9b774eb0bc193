// The calls of one step that concern other ranks, read through the store's index of them.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "comparator/analysis/run_source.h"
#include "server/store/reader.h"

namespace probe {

struct StepIndex {
  std::vector<stored::Attempt> attempts;  // All of the run's.
  // Of those calls, rising, for each attempt that has the step.
  std::map<AttemptKey, std::vector<uint64_t>> sequences;
  bool judged = true;  // If not, one of them awaits its verdict, and `sequences` ends there.
};
absl::StatusOr<StepIndex> ReadStepIndex(const StoreReader& reader, uint32_t run, uint64_t step);

// Borrows `reader`. It has every attempt of the run. Their steps are this one, if they have it, and
// the one that they have gone on to. Null while one of those calls awaits its verdict.
absl::StatusOr<std::unique_ptr<RunSource>> OpenStepSource(const StoreReader& reader, uint32_t run,
                                                          uint64_t step);

}  // namespace probe
