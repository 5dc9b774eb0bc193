// The two forms of `probe check`: of a job that it runs, and of a dump.
#pragma once

#include <string>
#include <vector>

#include "cli/commands/results.h"
#include "common/config/python_command.h"

namespace probe {

struct CheckOptions {
  std::string output = ".";
  std::string config;  // A server's file; empty for none.
  std::string python = DefaultPython();
  // Its filter's ranks and steps choose what is checked. Its run and its CSV folder are not used.
  ResultsOptions results;

  // These are for a job.
  std::vector<std::string> command;
  bool rerun = false;
  std::string steps;  // A number or "all". Empty: by the other flags.
  double budget = 0;
  bool stop = false;
  bool from_import = false;
  std::string run;  // On a server of the user's. Empty: a new name.
  std::vector<std::string> libraries;

  // These are for a dump.
  std::string dump;
  std::string resumed_csv;           // Empty: a new check.
  std::vector<std::string> devices;  // Numbers, or torch's names.
  std::vector<std::string> preload;
  int processes = 0;  // 0: by the devices and the cores.
  int call_seconds = 600;
  bool distinct_only = false;
  bool save_error_data = false;
  bool jit_compile = false;
};

// With a private server, whose store is kept in a new folder.
absl::StatusOr<Exit> CheckJob(const CheckOptions& options);
absl::StatusOr<Exit> CheckJobOnServer(const CheckOptions& options, const Endpoint& endpoint);

absl::StatusOr<Exit> CheckDump(const CheckOptions& options);

}  // namespace probe
