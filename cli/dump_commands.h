// The commands of `probe` that make or read dump folders. docs/dumps.md describes them.
#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "common/config/python_command.h"
#include "comparator/analysis/run_source.h"

namespace probe {

struct ExecOptions {
  // One of these two: the job's config, or the operators to train with the references of.
  std::string config;
  std::vector<std::string> fix_ops;
  std::vector<std::string> libraries;  // For those references.
  bool from_import = false;  // Capture begins once torch is imported, not at the first module call.
  std::vector<std::string> command;
};
// Becomes the command, and so returns only an error.
absl::StatusOr<Exit> RunExec(const ExecOptions& options);

struct ExportOptions {
  std::string run;
  std::string folder;
  v1::Filter filter;  // Its ranks, steps and attempts.
};
absl::StatusOr<Exit> RunExport(const Connection& server, const ExportOptions& options);

struct ImportOptions {
  std::string dump;
  std::string run;  // Empty: the name of the dump's folder.
};
absl::StatusOr<Exit> RunImport(const Connection& server, const ImportOptions& options);

struct CheckOptions {
  std::string dump;
  std::string output = ".";
  std::string config;                // msprobe's run_ut file; empty for none.
  std::string resumed_csv;           // Empty: a new check.
  std::vector<std::string> devices;  // Numbers, or torch's names.
  std::vector<std::string> preload;
  std::string python = DefaultPython();
  int processes = 0;  // 0: by the devices and the cores.
  int call_seconds = 600;
  bool distinct_only = false;
  bool save_error_data = false;
  bool jit_compile = false;
  // Its filter's ranks and steps choose the folders. Its run and its CSV folder are not used.
  ResultsOptions results;
};
absl::StatusOr<Exit> RunCheck(const CheckOptions& options);

}  // namespace probe
