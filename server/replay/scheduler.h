// Hands the store's queue out to workers, and sees that each call gets one verdict.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "probe/v1/replay.pb.h"
#include "server/replay/chunk_loan.h"
#include "server/replay/settings.h"
#include "server/replay/worker_watch.h"
#include "server/store/writer.h"

namespace probe {

// Thread-safe. Leases live in memory only: after a restart, whatever has no verdict is still
// queued.
class Scheduler {
 public:
  // Work that is in no queue, and that somebody waits for. `answer` may be read once it is done.
  struct Awaited {
    // Cancelled if `gone` says so. FailedPrecondition if `worker_problem` goes on giving one.
    absl::Status Wait(absl::FunctionRef<bool()> gone,
                      absl::FunctionRef<std::string()> worker_problem) const;

    v1::Job shards;  // For JudgeShards. It is empty if an expectation is wanted.
    absl::Notification done;
    v1::WorkRequest answer;
  };

  // What is to be done, apart from any one try at it.
  struct Task {
    // A worker has ended with this in hand. From then on it is tried alone, and it is skipped once
    // it has cost two workers, or ten have been killed over it from outside.
    void Lost(const WorkerEnding& ending);

    uint64_t ticket = 0;
    CallKey key;
    int workers_broken = 0;
    int workers_killed = 0;
    std::string last_ending;           // Empty until a worker is lost.
    std::shared_ptr<Awaited> awaited;  // Null for a queued call.
  };

  struct Lease {
    Task task;
    uint64_t generation = 0;
    v1::Job job;
    v1::Result pending;
    std::optional<Signature> signature;
    v1::WorkRequest answer;  // For the holder to fill.
  };

  Scheduler(const StoreReader& reader, StoreWriter& writer, ReplaySettings settings)
      : reader_(reader), writer_(writer), settings_(std::move(settings)) {}

  // Tells waiting workers that the queue has grown.
  void Wake();

  // Some jobs, or none if there is no work within `timeout`. Each must come back through Complete
  // or Release.
  absl::StatusOr<std::vector<Lease>> Take(absl::Duration timeout);
  // Records the leases' answers. On an error they are queued again.
  absl::Status Complete(std::vector<Lease> leases);
  // Queues the leases again.
  void Release(std::vector<Lease> leases);

  // Puts the call ahead of all other work.
  std::shared_ptr<Awaited> Explain(const CallKey& key);
  // Likewise for the ranks' records of one DTensor call, whose chunks must be lent. `policy` is
  // their run's own. The verdict is not stored.
  std::shared_ptr<Awaited> JudgeShards(std::vector<v1::Call> shards, const v1::Policy& policy);
  ChunkLoan& loan() { return loan_; }

  // Adopts `settings`, and has the run judged again. Returns how many calls that adds to the queue.
  // See StoreWriter::Requeue for `kept`.
  absl::StatusOr<uint64_t> Recheck(const stored::Run& run, ReplaySettings settings,
                                   uint64_t* kept = nullptr);

  // The server's own, without any run's policy.
  ReplaySettings settings() {
    absl::MutexLock lock(mu_);
    return settings_;
  }

  // Why the last task taken could not be handed out; empty if it could.
  std::string problem() const;

 private:
  void SetProblem(std::string problem);
  absl::StatusOr<std::vector<Task>> NextTasks() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Sets the lease's answer if no worker is needed.
  absl::Status Prepare(Lease& lease) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  std::shared_ptr<Awaited> PutFirst(Task task);

  const StoreReader& reader_;
  StoreWriter& writer_;
  ChunkLoan loan_;
  absl::Mutex mu_;
  ReplaySettings settings_ ABSL_GUARDED_BY(mu_);
  uint64_t next_ticket_ ABSL_GUARDED_BY(mu_) = 0;
  std::deque<Task> returned_ ABSL_GUARDED_BY(mu_);
  std::vector<Task> unreadable_ ABSL_GUARDED_BY(mu_);
  // Rises with each recheck; an answer from before it is not recorded.
  uint64_t generation_ ABSL_GUARDED_BY(mu_) = 0;
  stored::Run run_ ABSL_GUARDED_BY(mu_);  // The last one looked up.
  std::pair<std::optional<AttemptKey>, std::string> torch_version_
      ABSL_GUARDED_BY(mu_);  // Likewise.

  // Apart from mu_, so that ingest and queries never wait for a recheck.
  mutable absl::Mutex wake_mu_;
  std::string problem_ ABSL_GUARDED_BY(wake_mu_);
  uint64_t wakes_ ABSL_GUARDED_BY(wake_mu_) = 0;
};

}  // namespace probe
