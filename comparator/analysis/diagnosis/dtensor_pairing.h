// Finds the records that the ranks of a mesh made of one DTensor call.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "comparator/analysis/diagnosis/jobs.h"

namespace probe {

struct DTensorRecord {
  const SourceAttempt* attempt = nullptr;
  CallCursor* cursor = nullptr;  // Valid until PairDTensorCalls has called `at_end`.
  v1::Call call;
};

struct DTensorPairing {
  // Gets one record from each rank of the mesh, by rank. Calls come in the order of each rank's
  // own.
  absl::FunctionRef<absl::Status(std::vector<DTensorRecord>)> paired;
  absl::FunctionRef<absl::Status(DTensorRecord, std::string_view why)> unpaired;
  absl::FunctionRef<absl::Status()> at_end;
};

// Calls are alike if they have the same operator, module, mesh, placements, shapes and other
// arguments. The n-th of a kind on one rank goes with the n-th on the others, but only if every
// rank of the mesh has equally many in the step. A call that needs no communication may be made by
// one rank alone, as for a log, and then nothing tells which of its kind it was.
absl::Status PairDTensorCalls(RunSource& source, const Job& job, uint64_t step,
                              const DTensorPairing& pairing);

}  // namespace probe
