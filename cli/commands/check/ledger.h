// The record of a check. It lies in the run itself, so it cannot disagree with what was stored: the
// calls of each task are stored together with one entry that says how the task went.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "cli/commands/check/runner.h"
#include "cli/runs/uploader.h"

namespace probe {

// What a run holds of a check.
struct Ledger {
  struct Rank {
    absl::flat_hash_set<std::string> done;  // By TaskKey.
    uint64_t last_sequence = 0;
  };
  std::map<uint32_t, Rank> ranks;
  // In records: a call with a backward pass has two.
  uint64_t run_on_real_inputs = 0;
  uint64_t run_on_generated_inputs = 0;
  uint64_t compared = 0;
  uint64_t distributed = 0;  // Run, but not compared, because of a DTensor.
  // A skipped result for each record that was not run.
  std::vector<v1::Result> not_run;
};

// Empty if there is no such run.
absl::StatusOr<Ledger> ReadLedger(const Connection& server, const std::string& run);

// Stores a task's entry, and its calls under the name, step, module and stack of its records.
// `sequence` is the last one used.
absl::Status StoreTask(const CheckTask& task, TaskOutcome outcome, uint64_t& sequence,
                       Uploader& uploader);

}  // namespace probe
