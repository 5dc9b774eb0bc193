// The commands of `probe` that diagnose a run or a dump. docs/diagnosis.md describes them.
#pragma once

#include <string>

#include "cli/commands.h"

namespace probe {

struct DiagnosisOptions {
  std::string run;    // Or a dump.
  v1::Filter filter;  // Its ranks, steps and attempts.
  GapKinds accepted;
  bool json = false;
};

// Also writes the file of msprobe's nan_analyze into `folder`, unless that is empty.
absl::StatusOr<Exit> RunFirstNan(const Endpoint& endpoint, const DiagnosisOptions& options,
                                 const std::string& folder);

absl::StatusOr<Exit> RunRanks(const Endpoint& endpoint, const DiagnosisOptions& options);

// For `results` and `check`: says of each judged call with a NaN or an infinity whose doing it is.
absl::Status PrintOverflows(const Connection& server, const ResultsOptions& options);

}  // namespace probe
