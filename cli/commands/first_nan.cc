// `probe first-nan` finds the call that made the first NaN or infinity. docs/diagnosis.md
// describes it.

#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/diagnose.h"
#include "cli/terminal/call_text.h"
#include "cli/terminal/conclusion.h"
#include "cli/terminal/place_text.h"
#include "cli/terminal/views.h"
#include "comparator/analysis/diagnosis/jobs.h"
#include "msprobe/nan_analyze/anomaly_file.h"

namespace probe {
namespace {

constexpr int kDetailedOrigins = 2;
constexpr int kShownHops = 3;
constexpr size_t kShownValues = 6;

void PrintValues(std::string_view label, const std::vector<std::string>& lines) {
  for (size_t i = 0; i < std::min(lines.size(), kShownValues); ++i)
    PrintField(i == 0 ? label : "", lines[i]);
}

void PrintOrigin(const v1::NanOrigin& origin) {
  Print();
  Print(PlaceText(origin.place()));
  PrintField("why", origin.reason());
  PrintField("where", WhereText(origin.place()));
  PrintValues("took", DescribeArguments(origin.call()));
  PrintValues("gave", DescribeResults(origin.call()));
  for (int i = 0; i < std::min(origin.path_size(), kShownHops); ++i) {
    const v1::NanOrigin::Hop& hop = origin.path(i);
    PrintField(i == 0 ? "then" : "", absl::StrCat(hop.event(), " in ", hop.place().name()));
  }
  if (origin.reached_ranks_size() > 1) {
    PrintField("spread", RanksText({origin.reached_ranks().begin(), origin.reached_ranks().end()}));
  }
}

void PrintReport(const std::string& run, const v1::FindFirstNanResponse& found) {
  const std::string searched =
      absl::StrCat(Counted(found.calls(), "call"), " in ", Counted(found.steps(), "step"));
  if (found.origins().empty()) {
    const std::string gap = GapHeadline(found.completeness());
    if (gap.empty())
      return Print(run,
                   ": no NaN or infinity, other than those of masks and of steps that a loss "
                   "scaler skipped, in ",
                   searched);
    Print(run, ": ", gap);
    return Print("Searched ", searched, ", and found nothing there");
  }
  const v1::NanOrigin& first = found.origins(0);
  Print(run, ": the first ", first.value() == "nan" ? "NaN" : "infinity", " is on rank ",
        first.place().rank(), ", in step ", first.place().step());
  for (int i = 0; i < found.origins_size(); ++i) {
    if (i == kDetailedOrigins) Print();
    i < kDetailedOrigins ? PrintOrigin(found.origins(i))
                         : Print("Also ", PlaceText(found.origins(i).place()));
  }
  Print();
  Print("Searched ", searched);
}

// Also writes the file of msprobe's nan_analyze into `folder`, unless that is empty.
absl::StatusOr<Exit> RunFirstNan(const Endpoint& endpoint, const DiagnosisOptions& options,
                                 const std::string& folder) {
  ABSL_ASSIGN_OR_RETURN(
      const v1::FindFirstNanResponse found,
      (Diagnose<v1::FindFirstNanRequest, v1::FindFirstNanResponse>(endpoint, options)));
  if (options.json) {
    for (const v1::NanOrigin& origin : found.origins()) PrintJson(ViewOf(origin));
  } else {
    PrintReport(options.run, found);
  }
  const Exit exit = Conclude(!found.origins().empty(), found.completeness(), options.json);
  if (!found.origins().empty() && !folder.empty()) {
    ABSL_ASSIGN_OR_RETURN(const std::filesystem::path file, WriteAnomalyFile(folder, found));
    Note("wrote ", file.string());
  }
  return exit;
}

CLI::App& Declare(CommandLine& line, const CommandHelp& help, const std::string& default_folder) {
  auto& options = line.Keep<DiagnosisOptions>();
  auto& folder = line.Keep<std::string>() = default_folder;
  CLI::App& command = line.AddWithEndpoint(
      help, [&](const Endpoint& endpoint) { return RunFirstNan(endpoint, options, folder); });
  AddDiagnosisOptions(command, options);
  command.add_option("-o,--output_path,--output", folder,
                     "Also write the file of msprobe's nan_analyze in this folder");
  return command;
}

}  // namespace

void AddFirstNanCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "first-nan",
      .summary = "Find the rank and the call that made the first NaN or infinity",
      .examples = {{"In a run", "first-nan first-try"},
                   {"In some steps of a dump", "first-nan ./dump --step 100-120"}}};
  Declare(line, help, /*default_folder=*/"");
  // msprobe's name for it is not listed, and writes its file unasked.
  Declare(line, {.name = "nan_analyze", .summary = help.summary}, "./output").group("");
}

}  // namespace probe
