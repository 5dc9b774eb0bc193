#include "msprobe/dump/job_files.h"

#include <signal.h>
#include <unistd.h>

#include <array>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/files.h"
#include "common/record/jobs.h"
#include "google/protobuf/util/json_util.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kJobFile = ".probe-job";

std::optional<v1::Attempt> ReadJobFile(const fs::path& folder) {
  const absl::StatusOr<std::string> text = ReadFile(folder / kJobFile);
  v1::Attempt attempt;
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  if (text.ok() && google::protobuf::util::JsonStringToMessage(*text, &attempt, options).ok()) {
    return attempt;
  }
  return std::nullopt;
}

bool RunsHere(const v1::Environment& environment) {
  std::array<char, 256> host{};
  const auto pid = static_cast<pid_t>(environment.pid());
  return gethostname(host.data(), host.size() - 1) == 0 && environment.host() == host.data() &&
         pid > 0 && (kill(pid, 0) == 0 || errno == EPERM);
}

bool SameRanks(const v1::Environment& a, const v1::Environment& b) {
  const auto ends = [](const v1::Span& span) { return std::pair(span.first(), span.last()); };
  return std::ranges::equal(a.chosen_ranks(), b.chosen_ranks(), {}, ends, ends);
}

bool IsOwnJob(const v1::Environment& other, bool same_folder_name, const v1::Environment& own) {
  if (other.launch().key() != own.launch().key()) return false;
  // Where keys repeat, each rank knows only that its own folders are of an earlier job.
  return !own.launch().key_may_repeat() ||
         (SameRanks(other, own) && (!same_folder_name || SameProcess(other, own)));
}

// Whether the folder has a file that probe or msprobe writes. Any other folder is the user's own.
bool HasOutput(const DumpFolder& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder.path, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (std::ranges::count(folder.data_files, entry->path()) > 0 || name == "free_benchmark.csv" ||
        name == "preheat.csv" || (name.starts_with("grad_summary_") && name.ends_with(".csv"))) {
      return true;
    }
  }
  return false;
}

// Whether the folder holds the work of a job other than `own`.
bool IsForeign(const DumpFolder& folder, bool same_folder_name, const v1::Environment& own) {
  const std::optional<v1::Attempt> file = ReadJobFile(folder.path);
  if (file) return !IsOwnJob(file->environment(), same_folder_name, own);
  // A job's file is written before its output, so a folder that has output and still no file is not
  // ours.
  return HasOutput(folder) && !ReadJobFile(folder.path);
}

fs::path Numbered(const fs::path& base, int number) {
  return number == 1 ? base : fs::path(absl::StrCat(base.string(), "-", number));
}

// The number of the first such place that has nothing of that process yet.
int FirstFreeNumber(const fs::path& base, const std::string& folder_name) {
  for (int number = 1;; ++number) {
    const absl::StatusOr<Dump> held = FindDump(Numbered(base, number));
    if (!held.ok() || std::ranges::count(held->processes, folder_name, &DumpProcess::name) == 0) {
      return number;
    }
  }
}

// False if `to` is taken, or `from` has gone. So if another rank was quicker, and has made a new
// `from` since, that stays where it is.
absl::StatusOr<bool> Move(const fs::path& from, const fs::path& to) {
  ABSL_RETURN_IF_ERROR(MakeFolder(to.parent_path()));
  if (rename(from.c_str(), to.c_str()) == 0) {
    rmdir(from.parent_path().c_str());  // It succeeds once the step's last rank has gone.
    return true;
  }
  if (errno == ENOENT || errno == ENOTEMPTY || errno == EEXIST) return false;
  return absl::ErrnoToStatus(errno, "cannot move aside an earlier job's " + from.string());
}

}  // namespace

absl::Status WriteJobFile(const fs::path& folder, const v1::Attempt& attempt) {
  v1::Attempt kept;
  const v1::Environment& given = attempt.environment();
  v1::Environment& environment = *kept.mutable_environment();
  *environment.mutable_launch() = given.launch();
  *environment.mutable_chosen_ranks() = given.chosen_ranks();
  environment.set_world_size(given.world_size());
  environment.set_host(given.host());
  environment.set_pid(given.pid());
  kept.set_finished(attempt.finished());
  if (attempt.has_shortfall()) *kept.mutable_shortfall() = attempt.shortfall();
  std::string text;
  ABSL_RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(kept, &text));
  // Another rank may remove the step's folder in between, having moved an earlier job out of it.
  if (!MakeFolder(folder).ok()) ABSL_RETURN_IF_ERROR(MakeFolder(folder));
  return WriteFile(folder / kJobFile, text + "\n");
}

std::optional<v1::Attempt> ReadJobFiles(const DumpProcess& process) {
  std::optional<v1::Attempt> attempt = ReadJobFile(process.folders.back().path);
  if (!attempt) return std::nullopt;
  attempt->set_last_step(process.folders.back().step);
  attempt->set_connected(!attempt->finished() && RunsHere(attempt->environment()));
  return attempt;
}

size_t CountJobs(const Dump& dump) {
  std::set<std::string> keys;
  for (const DumpProcess& process : dump.processes) {
    for (const DumpFolder& folder : process.folders) {
      if (const auto file = ReadJobFile(folder.path))
        keys.insert(file->environment().launch().key());
    }
  }
  return keys.size();
}

absl::StatusOr<fs::path> SetAsideEarlierJobs(const fs::path& root, const std::string& folder_name,
                                             const v1::Environment& own, FolderLayout layout) {
  const bool by_step = layout == FolderLayout::kByStep;
  const absl::StatusOr<Dump> dump = FindDump(root);
  if (absl::IsNotFound(dump.status())) return fs::path();
  ABSL_RETURN_IF_ERROR(dump.status());
  fs::path moved_to;
  for (const DumpProcess& process : dump->processes) {
    const bool same_name = process.name == folder_name;
    std::optional<int> own_number;
    for (const DumpFolder& folder : process.folders) {
      const bool in_layout =
          by_step ? folder.in_step : !folder.in_step && folder.data_files.empty();
      if (!in_layout || !IsForeign(folder, same_name, own)) continue;
      const std::optional<v1::Attempt> file = ReadJobFile(folder.path);
      const fs::path base =
          root / "earlier" /
          (file ? JobId(file->environment().launch()) : "before-" + JobId(own.launch()));
      // No other rank moves these folders, so they can all go to one place of their own.
      const bool alone = file && IsOwnJob(file->environment(), /*same_folder_name=*/false, own);
      if (alone && !own_number) own_number = FirstFreeNumber(base, process.name);
      const fs::path rest = (by_step ? folder.path.parent_path().filename() : "") / process.name;
      for (int number = alone ? *own_number : 1; IsForeign(folder, same_name, own); ++number) {
        ABSL_ASSIGN_OR_RETURN(const bool moved, Move(folder.path, Numbered(base, number) / rest));
        if (moved) moved_to = Numbered(base, number);
      }
    }
  }
  return moved_to;
}

}  // namespace probe
