// A dump folder, read in place.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "comparator/analysis/run_source.h"
#include "probe/v1/query.pb.h"

namespace probe {

// `path` is as for FindDump, and only the ranks and steps of `filter` count. `problem` is told, in
// one line that names the file, of each thing that a cursor has to leave out. Calls are numbered
// from 1 in each step. Unless it is empty, `stack_file` stands for every stack.json.
absl::StatusOr<std::unique_ptr<RunSource>> OpenFolderSource(
    const std::filesystem::path& path, const v1::Filter& filter,
    std::function<void(const std::string&)> problem, const std::filesystem::path& stack_file = {});

}  // namespace probe
