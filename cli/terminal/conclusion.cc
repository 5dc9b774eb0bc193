#include "cli/terminal/conclusion.h"

#include "absl/strings/str_join.h"

namespace probe {

void AddUnreadable(uint64_t problems, v1::Completeness& completeness) {
  if (problems == 0) return;
  AddGap(completeness, v1::Completeness::KIND_DAMAGED_DATA,
         Counted(problems, "problem") + " kept part of the dump from being used",
         "Each is named in a line of its own; restore those files, or capture the run again.");
}

Exit Conclude(bool found, const v1::Completeness& completeness, bool aside) {
  std::vector<std::string> lines = GapLines(completeness);
  if (const std::vector<std::string> kinds = KindsToAccept(completeness);
      !found && !kinds.empty()) {
    lines.push_back("To pass in spite of these gaps, add --accept-gaps " +
                    absl::StrJoin(kinds, ","));
  }
  for (const std::string& line : lines) aside ? Note(line) : Print(line);
  return ExitFor(found, completeness);
}

}  // namespace probe
