// Finds the steps and ranks of a dump.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/digest.h"

namespace probe {

// One step of one process.
struct DumpFolder {
  std::filesystem::path path;
  uint64_t step = 0;
  // Its dump.json, its debug.json or both. Empty if it has neither.
  std::vector<std::filesystem::path> data_files;
  // To be read in place of its stack.json, unless empty.
  std::filesystem::path other_stack_file;
  // It was found in a step's folder under the path that was given.
  bool in_step = false;
};

// The folders of one name: "rank3", "rank" or "proc1234".
struct DumpProcess {
  std::string name;
  uint32_t rank = 0;
  bool unranked = true;
  std::vector<DumpFolder> folders;  // By step.

  // Of the steps and their data files. It stays the same when the dump moves.
  Digest Fingerprint() const;
};

struct Dump {
  // Absolute: the folder that holds the steps, as far as the names tell.
  std::filesystem::path root;
  std::vector<DumpProcess> processes;  // By rank; never empty.
  // The path that was given names one rank, and so leaves out any others.
  bool one_rank = false;
};

// `path` is a dump's root, a step's folder, a rank's, or a dump.json of any name. Where the names
// give no step or rank, it is 0. NotFound if there is no dump.
absl::StatusOr<Dump> FindDump(const std::filesystem::path& path);

}  // namespace probe
