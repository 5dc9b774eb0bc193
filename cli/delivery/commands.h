// The commands of `probe` that make or send stream files. docs/delivery.md describes them.
#pragma once

#include <string>
#include <vector>

#include "cli/connection.h"
#include "cli/output.h"

namespace probe {

struct UploadOptions {
  std::vector<std::string> folders;
  GapKinds accepted;
  bool keep = false;  // Leave the files, though they are stored.
};
absl::StatusOr<Exit> RunUpload(const Connection& server, const UploadOptions& options);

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
