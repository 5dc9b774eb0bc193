#include "msprobe/dump/dump_folders.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/files.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

// The 3 of ".../rank3".
std::optional<uint32_t> NumberAfter(std::string_view prefix, const fs::path& path) {
  const std::string name = path.filename();
  std::string_view digits = name;
  uint32_t number = 0;
  const bool numbered = absl::ConsumePrefix(&digits, prefix) &&
                        std::ranges::all_of(digits, absl::ascii_isdigit) &&
                        absl::SimpleAtoi(digits, &number);
  return numbered ? std::optional(number) : std::nullopt;
}

bool IsProcessFolder(const fs::path& path) {
  return path.filename() == "rank" || NumberAfter("rank", path) || NumberAfter("proc", path);
}

std::vector<fs::path> DataFiles(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const char* name : {"dump.json", "debug.json"}) {
    if (std::error_code ignored; fs::is_regular_file(folder / name, ignored)) {
      files.push_back(folder / name);
    }
  }
  return files;
}

class Search {
 public:
  void Add(const fs::path& folder, std::vector<fs::path> data_files, bool in_step = false) {
    const std::optional<uint32_t> rank = NumberAfter("rank", folder);
    const std::string name = folder.filename();
    DumpProcess& process = found_[{rank.value_or(0), name}];
    process.name = name;
    process.rank = rank.value_or(0);
    process.unranked = !rank;
    process.folders.push_back({folder,
                               NumberAfter("step", folder.parent_path()).value_or(0),
                               std::move(data_files),
                               {},
                               in_step});
  }

  void LookIn(const fs::path& folder, bool for_steps) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      if (std::error_code ignored; !entry->is_directory(ignored)) continue;
      if (IsProcessFolder(*entry)) Add(*entry, DataFiles(*entry), /*in_step=*/!for_steps);
      if (for_steps && NumberAfter("step", *entry)) LookIn(*entry, false);
    }
    // A job that is starting may have moved the step aside.
    if (!for_steps && error == std::errc::no_such_file_or_directory) return;
    if (error) status_.Update(absl::ErrnoToStatus(error.value(), "cannot read " + folder.string()));
  }

  absl::StatusOr<std::vector<DumpProcess>> Finish() {
    if (!status_.ok()) return status_;
    std::vector<DumpProcess> processes;
    for (auto& [key, process] : found_) {
      std::ranges::sort(process.folders, {}, &DumpFolder::step);
      processes.push_back(std::move(process));
    }
    return processes;
  }

 private:
  std::map<std::pair<uint32_t, std::string>, DumpProcess> found_;
  absl::Status status_;
};

}  // namespace

Digest DumpProcess::Fingerprint() const {
  std::string parts = absl::StrCat(rank);
  for (const DumpFolder& folder : folders) {
    absl::StrAppend(&parts, " ", folder.step, " ");
    for (const fs::path& file : folder.data_files) {
      parts += View(DigestOf(ReadFile(file).value_or("")));
    }
  }
  return DigestOf(parts);
}

absl::StatusOr<Dump> FindDump(const fs::path& path) {
  std::error_code error;
  if (!fs::exists(path, error)) {
    return absl::ErrnoToStatus(error ? error.value() : ENOENT, "cannot read " + path.string());
  }
  // Links stay as they are, since their names may be the step's and the rank's.
  fs::path root = fs::absolute(path, error).lexically_normal();
  if (!root.has_filename()) root = root.parent_path();
  Search search;
  const bool file = fs::is_regular_file(root, error);
  std::vector<fs::path> files = file ? std::vector{root} : DataFiles(root);
  const bool one_rank = !files.empty();
  if (one_rank) {
    if (file) root = root.parent_path();
    search.Add(root, std::move(files));
    if (IsProcessFolder(root)) root = root.parent_path();
  } else {
    search.LookIn(root, /*for_steps=*/true);
  }
  if (NumberAfter("step", root)) root = root.parent_path();
  absl::StatusOr<std::vector<DumpProcess>> processes = search.Finish();
  if (!processes.ok()) return processes.status();
  if (processes->empty()) {
    return absl::NotFoundError(
        absl::StrCat(path.string(),
                     " is no dump: it has no dump.json or debug.json, and no step or rank folder"));
  }
  return Dump{root, *std::move(processes), one_rank};
}

}  // namespace probe
