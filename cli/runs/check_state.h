// The folder in which a check keeps its store, so that it can be resumed and its findings looked
// at.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "cli/runs/private_server.h"
#include "msprobe/dump/dump_folders.h"

namespace probe {

struct CheckState {
  // `output`/probe_check_<time>, with the time of the CSV files' names.
  std::filesystem::path folder;
  std::string time;
  bool resumed = false;

  // A new state under `output`.
  static absl::StatusOr<CheckState> Begin(const std::filesystem::path& output, const Dump& dump);
  // The same for the check of a job, which cannot be resumed.
  static absl::StatusOr<CheckState> BeginForJob(const std::filesystem::path& output);
  // The state beside one of a check's result files. FailedPrecondition if it is of another dump. If
  // there is none, a new one takes its place, and the CSV files are first copied to *.bak.
  static absl::StatusOr<CheckState> Resume(const std::filesystem::path& csv, const Dump& dump);
  static bool IsIn(const std::filesystem::path& folder);

  std::filesystem::path output() const { return folder.parent_path(); }
  std::filesystem::path result_csv() const;
};

// A server on a state's store, and the name of the one run in it.
struct CheckServer {
  std::unique_ptr<PrivateServer> server;
  std::string run;

  // `python` runs the workers that need one. `flags` are further flags of probe-server.
  static absl::StatusOr<CheckServer> Start(const std::filesystem::path& folder,
                                           const std::string& python,
                                           const std::vector<std::string>& flags = {});
};

}  // namespace probe
