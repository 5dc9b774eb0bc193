// Compares the ranks of a job: their collectives, and their copies of each weight.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "comparator/analysis/diagnosis/collective_judge.h"
#include "comparator/analysis/diagnosis/replicas.h"
#include "probe/v1/diagnosis.pb.h"

namespace probe {

// Whether a RankCheck or CheckDTensorCalls has any use for an operator. A source may leave the
// others out.
bool ConcernsOtherRanks(const v1::Call& call);

// Use one for a run, and give it the steps in order. A step may be given again. It holds the calls
// of the collectives that some ranks have reached and others not, and 200 bytes for each update of
// a weight in the step. Not thread-safe.
class RankCheck {
 public:
  // Gets every call that communicates, but for barriers that are in order, each call in which
  // a weight was seen to have drifted, and each sample of replicas that was compared. An error ends
  // the check.
  using Sink = absl::FunctionRef<absl::Status(const SourceAttempt& attempt, CallCursor& cursor,
                                              const v1::Call& call, v1::Verdict verdict)>;
  absl::Status CheckStep(RunSource& source, uint64_t step, Sink sink);

  uint64_t compared_weights() const;
  // Whether the step that was last checked has calls for CheckDTensorCalls, which takes a worker.
  bool met_dtensor_calls() const { return met_dtensor_calls_; }

 private:
  struct Memory {
    CollectiveJudge collectives;
    ReplicaWatch replicas;
  };
  // By the job's name, or else by the number of its first rank's attempt.
  std::map<std::pair<std::string, uint32_t>, Memory> jobs_;
  bool met_dtensor_calls_ = false;
};

// Checks every step. It stops with Cancelled once `cancelled` says so.
absl::StatusOr<v1::CheckRanksResponse> CheckRanks(RunSource& source,
                                                  absl::FunctionRef<bool()> cancelled);

}  // namespace probe
