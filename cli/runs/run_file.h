// Exports a whole run as one stream file, and imports such a file. docs/delivery.md describes it.
#pragma once

#include <string>

#include "cli/runs/connection.h"
#include "cli/terminal/output.h"

namespace probe {

// `file` is replaced only once the new one is whole.
absl::StatusOr<Exit> ExportRunFile(const Connection& server, const std::string& run,
                                   const std::string& file);

struct RunFileOptions {
  std::string file;
  std::string run;       // Empty: the name in the file.
  bool rejudge = false;  // Leave out the file's verdicts.
};
absl::StatusOr<Exit> ImportRunFile(const Endpoint& endpoint, const RunFileOptions& options);

}  // namespace probe
