// Runs the RPC Compare within the server's memory.
#pragma once

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "comparator/analysis/run_source.h"
#include "probe/v1/compare.pb.h"
#include "probe/v1/query.pb.h"

namespace probe {

// Thread-safe.
class Comparisons {
 public:
  using Opener = absl::FunctionRef<absl::StatusOr<std::unique_ptr<RunSource>>(
      const std::string& run, const v1::Filter& filter)>;

  // Passes the answer on until `take` returns false. Only a few run at once, and the others give
  // empty responses while they wait.
  absl::Status Run(const v1::CompareRequest& request, Opener open,
                   absl::FunctionRef<bool(const v1::CompareResponse&)> take);

 private:
  bool TakeTurn();

  absl::Mutex mu_;
  int running_ ABSL_GUARDED_BY(mu_) = 0;
};

}  // namespace probe
