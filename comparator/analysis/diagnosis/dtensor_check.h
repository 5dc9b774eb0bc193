// Pairs the ranks' records of each DTensor call in a step, has them judged together, and decides
// which call is to blame for a difference. docs/sharded.md explains the rules.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "comparator/analysis/diagnosis/rank_check.h"

namespace probe {

// What the check needs of a server.
class DTensorJudge {
 public:
  // The records of one call, one from each rank of its mesh.
  using Shards = std::vector<v1::Call>;

  virtual ~DTensorJudge() = default;

  // Gives each of the calls one verdict, in order. See comparator/judge/dtensor/shards.h.
  virtual absl::StatusOr<std::vector<v1::Verdict>> Judge(std::vector<Shards> calls) = 0;
  // The verdict that a record has now. Nothing if there is no such record, or it gets no verdict.
  virtual absl::StatusOr<std::optional<v1::Verdict>> VerdictOf(const SourceAttempt& attempt,
                                                               uint64_t sequence) = 0;
};

// Gives `sink` the verdict of each DTensor call that has not passed already. The collectives of the
// step must have their verdicts. Returns false, part of the way through, if a local call that may
// be to blame still awaits its verdict. It holds a few records of each rank, and 8 MiB of others.
absl::StatusOr<bool> CheckDTensorCalls(RunSource& source, uint64_t step, DTensorJudge& judge,
                                       RankCheck::Sink sink);

}  // namespace probe
