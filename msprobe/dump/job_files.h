// Keeps the jobs that share a dump's path apart. Each rank's folder of a step has a hidden file
// that says which job wrote it, how many ranks the job has, and whether the step was written to its
// end.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "msprobe/dump/dump_folders.h"
#include "probe/v1/query.pb.h"

namespace probe {

// Of `attempt` it keeps the launch, the host and process, the job's ranks, `finished` and
// `shortfall`.
absl::Status WriteJobFile(const std::filesystem::path& folder, const v1::Attempt& attempt);

// What a process's folders say of it; nothing for the folders of msprobe, which have no such file.
// It is `finished` if its last step is, and `connected` if it is not and still runs on this host.
std::optional<v1::Attempt> ReadJobFiles(const DumpProcess& process);

// How many different jobs have folders in the dump, not counting those that name none.
size_t CountJobs(const Dump& dump);

// Where a task keeps each rank's files: in "step3/rank0", or like the task grad_probe in "rank0".
enum class FolderLayout : uint8_t { kByStep, kByRank };

// Moves what other jobs have left under `root` to `root`/earlier/NAME, where each is a dump of its
// own, and returns the last such folder that it moved anything to, or an empty path. `folder_name`
// is that of this process's own folders, such as "rank3". All the ranks of a job may call it at
// once.
absl::StatusOr<std::filesystem::path> SetAsideEarlierJobs(
    const std::filesystem::path& root, const std::string& folder_name, const v1::Environment& own,
    FolderLayout layout = FolderLayout::kByStep);

}  // namespace probe
