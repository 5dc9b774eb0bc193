// Fetches a run's summary once its verdicts have settled, together with all of its gaps. Every
// command that reports on verdicts takes its exit status from this summary.
#pragma once

#include <string>

#include "absl/time/clock.h"
#include "cli/runs/connection.h"
#include "common/completeness/completeness.h"

namespace probe {

// Which verdicts a command is about, and what they may lack.
struct VerdictQuery {
  std::string run;
  v1::Filter filter;
  bool wait = false;  // First wait until all that has arrived is judged.
  GapKinds accepted;
  // What the caller knows to be missing, on top of what the server knows.
  v1::Completeness other_gaps;
};
// With the ranks compared, if that will be soon, and with the final `completeness`.
absl::StatusOr<v1::GetSummaryResponse> SettledSummary(const Connection& server,
                                                      const VerdictQuery& query);

// How often a command that waits for verdicts asks the server.
inline constexpr absl::Duration kVerdictPoll = absl::Milliseconds(100);
// Longer than it takes to replace a worker, or for a cut-off rank to come back.
inline constexpr absl::Duration kVerdictPatience = absl::Seconds(15);

// Ends a wait for verdicts when calls have been pending for a while with no worker to judge them.
class WorkerWatchdog {
 public:
  absl::Status Check(const v1::GetSummaryResponse& summary);

 private:
  absl::Time well_ = absl::Now();
};

}  // namespace probe
