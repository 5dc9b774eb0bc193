// `probe ranks` checks the collectives and the replicated weights of a run or a dump.
// docs/diagnosis.md describes it.

#include "absl/strings/ascii.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/diagnose.h"
#include "cli/terminal/conclusion.h"
#include "cli/terminal/place_text.h"
#include "cli/terminal/views.h"

namespace probe {
namespace {

using Finding = v1::CheckRanksResponse::Finding;

constexpr int kShownFindings = 5;

void PrintFindingJson(const Finding& finding) {
  view::RankFinding row;
  *row.mutable_place() = ViewOf(finding.place());
  const v1::Verdict& verdict = finding.verdict();
  row.set_verdict(verdict.outcome());
  row.set_reason(verdict.reason());
  row.set_cause(verdict.cause());
  row.set_cause_detail(verdict.cause_detail());
  PrintJson(row);
}

void PrintFindings(const v1::CheckRanksResponse& checked) {
  for (int i = 0; i < std::min(checked.findings_size(), kShownFindings); ++i) {
    const Finding& finding = checked.findings(i);
    const v1::Verdict& verdict = finding.verdict();
    PrintColoured(verdict.outcome(), absl::StrCat(absl::AsciiStrToUpper(Word(verdict.outcome())),
                                                  "  ", PlaceText(finding.place())));
    PrintField("where", WhereText(finding.place()));
    PrintField("error", verdict.reason());
    PrintField("cause", CauseText(verdict));
    Print();
  }
  if (checked.findings_size() > kShownFindings) Print("... and more, which --json lists");
}

absl::StatusOr<Exit> RunRanks(const Endpoint& endpoint, const DiagnosisOptions& options) {
  ABSL_ASSIGN_OR_RETURN(
      const v1::CheckRanksResponse checked,
      (Diagnose<v1::CheckRanksRequest, v1::CheckRanksResponse>(endpoint, options)));
  options.json ? static_cast<void>(std::ranges::for_each(checked.findings(), PrintFindingJson))
               : PrintFindings(checked);
  const auto say = [&](const auto&... words) { options.json ? Note(words...) : Print(words...); };
  const std::string gap = GapHeadline(checked.completeness());
  if (checked.failed() == 0 && !gap.empty()) say(options.run, ": ", gap);
  say(options.run, ": ", WithCommas(checked.failed()), " failed, ", WithCommas(checked.warned()),
      " warned; ", Counted(checked.passed(), "collective call"), " passed and ",
      WithCommas(checked.skipped()), " could not be proved right; ",
      Counted(checked.compared_weights(), "comparison"), " of a weight with its replicas");
  return Conclude(checked.failed() > 0, checked.completeness(), options.json);
}

}  // namespace

void AddRanksCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "ranks",
      .summary = "Check the collectives and the replicated weights of a run or a dump",
      .examples = {{"Of every step", "ranks first-try"}}};
  auto& options = line.Keep<DiagnosisOptions>();
  CLI::App& command = line.AddWithEndpoint(
      help, [&](const Endpoint& endpoint) { return RunRanks(endpoint, options); });
  AddDiagnosisOptions(command, options);
}

}  // namespace probe
