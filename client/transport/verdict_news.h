// VerdictNews keeps what the server has told this rank of the job's verdicts: each kind of failure,
// and, while the rank waits for them, how many of its own calls have been judged.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "probe/v1/ingest.pb.h"

namespace probe {

// Thread-safe.
class VerdictNews {
 public:
  // Returns the failures that are new to this rank. A new stream is told of the old ones again.
  std::vector<v1::Failure> Hear(const v1::UploadResponse& response) ABSL_LOCKS_EXCLUDED(mu_);

  // The failure that was heard of in that place, as JSON, or null. It lasts as long as this object.
  const char* FailureJson(size_t index) const ABSL_LOCKS_EXCLUDED(mu_);

  // The sender asks for the counts from StartAsking, which may be repeated, until StopAsking.
  void StartAsking() ABSL_LOCKS_EXCLUDED(mu_);
  void StopAsking() ABSL_LOCKS_EXCLUDED(mu_);
  // How often it is to ask, in a job with that many ranks. Infinite if it is not to.
  absl::Duration AskingInterval(uint32_t ranks) const ABSL_LOCKS_EXCLUDED(mu_);
  // Waits up to `timeout` for counts that cover the stream up to `position`, and that the server
  // has nothing to add to. Returns whether they came.
  bool AwaitFinalCounts(uint64_t position, absl::Duration timeout) const ABSL_LOCKS_EXCLUDED(mu_);

  // The line for the end of the job. Empty if there is nothing to say of any verdict.
  std::string Summary(const std::string& run) const ABSL_LOCKS_EXCLUDED(mu_);

 private:
  struct Heard {
    v1::Failure failure;
    std::string json;
  };

  mutable absl::Mutex mu_;
  std::deque<Heard> failures_ ABSL_GUARDED_BY(mu_);
  std::optional<absl::Time> asking_since_ ABSL_GUARDED_BY(mu_);
  std::optional<v1::UploadResponse::Verdicts> counts_ ABSL_GUARDED_BY(mu_);
  // The position that `counts_` cover, if they have come since StartAsking.
  std::optional<uint64_t> counted_up_to_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
