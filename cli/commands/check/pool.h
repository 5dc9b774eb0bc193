// Runs a dump's tasks in several processes at once, and stores them in the dump's order.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cli/commands/check/ledger.h"
#include "cli/terminal/problems.h"

namespace probe {

// Call it from one thread. Processes start as they are needed.
class RunnerPool {
 public:
  // Borrows `server` and `problems`. There is a process for each of `runners`.
  RunnerPool(const Connection& server, std::vector<Runner::Options> runners, Problems& problems);

  // Begins the rank's one attempt, or goes on with it after `last_sequence`.
  absl::Status BeginRank(const std::string& run, uint32_t rank, uint64_t last_sequence);
  // Shows its progress on standard error.
  absl::Status Run(const DumpFolder& folder, const std::vector<CheckTask>& tasks);
  // Returns once all of the rank is stored.
  absl::Status EndRank();

 private:
  void Work(Runner& runner, const DumpFolder& folder, const std::vector<CheckTask>& tasks);
  void Store(const DumpFolder& folder, const std::vector<CheckTask>& tasks)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  const Connection& server_;
  Problems& problems_;
  absl::Mutex mu_;
  std::unique_ptr<Uploader> uploader_ ABSL_GUARDED_BY(mu_);
  absl::Status status_ ABSL_GUARDED_BY(mu_);
  uint64_t sequence_ ABSL_GUARDED_BY(mu_) = 0;
  // Of the folder in hand: how many tasks have been taken and stored, and those in between that are
  // done.
  size_t taken_ ABSL_GUARDED_BY(mu_) = 0;
  size_t stored_ ABSL_GUARDED_BY(mu_) = 0;
  std::map<size_t, TaskOutcome> waiting_ ABSL_GUARDED_BY(mu_);
  absl::Time next_send_ ABSL_GUARDED_BY(mu_);
  absl::Time next_progress_ ABSL_GUARDED_BY(mu_);
  std::vector<std::unique_ptr<Runner>> runners_;
};

}  // namespace probe
