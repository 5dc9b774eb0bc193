// Has this server's workers judge the DTensor calls of one run, wherever its ranks are stored.
#pragma once

#include <functional>
#include <string>

#include "comparator/analysis/diagnosis/dtensor_check.h"
#include "query/engine/sharded_run.h"
#include "server/replay/scheduler.h"

namespace probe {

struct Workers {
  Scheduler& scheduler;
  // Says why calls are not being judged. It gives "" while the workers are well.
  std::function<std::string()> problem;
};

// The server only passes the tensors' chunks on to the workers. Only one of these may exist at a
// time, since it takes the scheduler's loan of chunks. The arguments must outlive it.
class WorkerDTensorJudge final : public DTensorJudge {
 public:
  WorkerDTensorJudge(const Workers& workers, const FanOut& fan_out, const ShardedRun& run);
  WorkerDTensorJudge(const WorkerDTensorJudge&) = delete;
  WorkerDTensorJudge& operator=(const WorkerDTensorJudge&) = delete;
  ~WorkerDTensorJudge() override { workers_.scheduler.loan().SetLender(nullptr); }

  // Blocks until the workers have answered. Unavailable if there is none, or a shard is away.
  absl::StatusOr<std::vector<v1::Verdict>> Judge(std::vector<Shards> calls) override;
  absl::StatusOr<std::optional<v1::Verdict>> VerdictOf(const SourceAttempt& attempt,
                                                       uint64_t sequence) override;

 private:
  absl::Status ReadChunks(std::string_view digests, ChunkLoan::Take take) const;

  const Workers& workers_;
  const FanOut& fan_out_;
  const ShardedRun& run_;
};

}  // namespace probe
