// A script that repeats one call with torch alone, and its data.
#pragma once

#include <filesystem>
#include <string>

#include "cli/runs/connection.h"

namespace probe {

struct ReproFiles {
  std::filesystem::path script;
  std::filesystem::path data;
};

// `path` is the script's, or a folder for it. It waits for a worker to replay the call.
absl::StatusOr<ReproFiles> WriteRepro(const Connection& server, const std::string& run,
                                      const v1::GetCallResponse& found,
                                      const std::filesystem::path& path);

}  // namespace probe
