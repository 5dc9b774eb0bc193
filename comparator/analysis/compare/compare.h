// Finds where two runs part. docs/compare.md says how.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "comparator/analysis/run_source.h"
#include "probe/v1/query.pb.h"

namespace probe {

// What the sources of a comparison should be opened for.
v1::Filter FilterOf(const v1::CompareOptions& options);

// Passes on the answer of the RPC Compare, until `take` returns false. It holds a window of calls,
// the records of one step's modules and weights, and a few tensors of up to `most_tensor_bytes`
// each; larger ones are compared by their statistics. FailedPrecondition if the runs have nothing
// to compare.
absl::Status CompareRuns(RunSource& tested, RunSource& reference, const v1::CompareOptions& options,
                         int64_t most_tensor_bytes,
                         absl::FunctionRef<bool(v1::CompareResponse&)> take);

}  // namespace probe
