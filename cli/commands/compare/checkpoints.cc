#include "cli/commands/compare/checkpoints.h"

#include <filesystem>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "cli/runs/check_state.h"
#include "cli/terminal/progress.h"
#include "common/base/text.h"
#include "comparator/analysis/compare/checkpoints/compare_checkpoints.h"
#include "msprobe/checkpoint/checkpoint_files.h"
#include "msprobe/dump/dump_folders.h"

namespace probe {

bool NamesCheckpoint(const std::string& name) {
  std::error_code ignored;
  return !name.empty() && IsCheckpoint(name) &&
         !(std::filesystem::is_directory(name, ignored) &&
           (FindDump(name).ok() || CheckState::IsIn(name)));
}

absl::StatusOr<v1::CompareSummary> CompareCheckpointsAt(const std::string& tested,
                                                        const std::string& reference, bool exact) {
  for (const std::string& name : {tested, reference}) {
    if (std::error_code ignored; std::filesystem::exists(name, ignored)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no file or folder ", name, ", and ", name == tested ? reference : tested,
        " is a checkpoint, which compares only with another checkpoint"));
  }
  ABSL_ASSIGN_OR_RETURN(const Checkpoint own, OpenCheckpoint(tested));
  ABSL_ASSIGN_OR_RETURN(const Checkpoint other, OpenCheckpoint(reference));
  Progress progress("", Progress::Elsewhere::kLineNowAndThen);
  return CompareCheckpoints(own, other, exact, [&](uint64_t done, uint64_t total) {
    progress.Show(absl::StrCat("compared ", WithCommas(done), " of ", Counted(total, "value")));
  });
}

}  // namespace probe
