// The commands of `probe`. Each prints its answer, and returns its exit status or an error.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/connection.h"
#include "cli/output.h"

namespace probe {

// Of the jobs of each run, the latest. The result is in order of starting time.
std::vector<v1::Run> LatestJobs(std::vector<v1::Run> jobs);

absl::StatusOr<Exit> RunRuns(const Connection& server, bool all_jobs, bool json);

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

struct ResultsOptions : VerdictQuery {
  bool json = false;
  bool summary = false;  // One JSON object, in place of the report.
  bool follow = false;
  bool all = false;        // A row for each call, in place of the report.
  uint64_t limit = 0;      // Of rows; 0 for none.
  bool overflows = false;  // The report goes on to the calls that gave a NaN or an infinity.
  std::string csv_folder;
  bool chinese_headers = false;
};
absl::StatusOr<Exit> RunResults(const Connection& server, const ResultsOptions& options);

struct RecheckOptions {
  std::string config;    // Empty: none.
  std::string standard;  // Empty: as the policies say.
};
// Then reports as `results --wait` does.
absl::StatusOr<Exit> RunRecheck(const Connection& server, const RecheckOptions& options,
                                ResultsOptions results);

struct CaptureOptions {
  std::string run;
  std::string order;  // "on", "off", "up", "send" or "reset".
  std::optional<double> budget;
  std::optional<uint32_t> steps;
  v1::Filter filter;  // Its ranks.
};
absl::StatusOr<Exit> RunCapture(const Connection& server, const CaptureOptions& options);

// One call: by its id, or by its name and a filter.
struct CallChoice {
  std::string run;
  std::string call;
  v1::Filter filter;
};
// Of several calls with the name, takes the worst and earliest, and says so.
absl::StatusOr<v1::GetCallResponse> FindCall(const Connection& server, const CallChoice& choice);

absl::StatusOr<Exit> RunShow(const Connection& server, const CallChoice& choice, bool json);

// `path` is the script's; empty for a name of probe's choosing.
absl::StatusOr<Exit> RunRepro(const Connection& server, const CallChoice& choice,
                              const std::string& path);

}  // namespace probe
