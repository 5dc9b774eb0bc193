// Gives each rank's part in a collective, or in a message, its verdict.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "comparator/analysis/diagnosis/meeting.h"
#include "probe/v1/verdict.pb.h"

namespace probe {

// Use one for a job, and give it the meetings in order: it remembers each rank's latest results, to
// know a stale one.
class CollectiveJudge {
 public:
  // One for each member, in order. A barrier that is in order gets none.
  using Verdicts = std::vector<std::optional<v1::Verdict>>;
  absl::StatusOr<Verdicts> Judge(const Job& job, const Meeting& meeting);

 private:
  class Round;
  // By rank and size.
  absl::flat_hash_map<std::pair<uint32_t, int64_t>, std::vector<uint64_t>> results_;
};

}  // namespace probe
