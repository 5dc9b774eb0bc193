// `probe suspects` lists the operators that a run's failures blame.

#include "cli/commands/suspects.h"

#include "absl/status/status_macros.h"
#include "absl/strings/strip.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/runs/settled_summary.h"
#include "cli/terminal/conclusion.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/results_report.h"
#include "cli/terminal/views.h"
#include "common/operators/operator_facts.h"
#include "common/record/record.h"

namespace probe {
namespace {

// Whether the call's own kernel computed something wrong.
bool BlamesKernel(const v1::Result& result) {
  return !Communicates(OperatorName(result.op()).space) &&
         TroubleAroundCall(result.verdict().cause()).empty();
}

std::vector<Suspect> SuspectsIn(const v1::GetSummaryResponse& summary) {
  std::vector<Suspect> suspects;
  for (const v1::GetSummaryResponse::Finding& finding : summary.findings()) {
    const v1::Result& first = finding.first();
    if (first.verdict().outcome() != v1::OUTCOME_FAIL) continue;
    if (!BlamesKernel(first)) {
      Note("no reference can mend ", first.name(), " (", Spaced(Word(first.verdict().cause())),
           ")");
      continue;
    }
    // A check blames a whole API for the results in the dump.
    const std::string op(absl::StripPrefix(first.op(), "dumped."));
    if (std::ranges::count(suspects, op, &Suspect::op) == 0) {
      suspects.push_back({.op = op, .first = first.name()});
    }
    std::ranges::find(suspects, op, &Suspect::op)->failed_calls += finding.calls();
  }
  return suspects;
}

absl::StatusOr<Exit> RunSuspects(const Connection& server, const std::string& run,
                                 const GapKinds& accepted, bool json) {
  ABSL_ASSIGN_OR_RETURN(const auto summary,
                        SettledSummary(server, {.run = run, .wait = true, .accepted = accepted}));
  const std::vector<Suspect> suspects = SuspectsIn(summary);
  if (suspects.empty()) {
    const std::string gap = GapHeadline(summary.completeness());
    Note(gap.empty() ? absl::StrCat("no operator of \"", run, "\" is to blame") : gap);
    Note(CoverageText(summary));
    const Exit exit = Conclude(/*found=*/false, summary.completeness(), /*aside=*/true);
    // Something failed, and this command cannot say which operator to replace.
    return summary.counts().failed() > 0 ? Exit::kCouldNotTell : exit;
  }
  std::vector<std::vector<std::string>> rows = {{"OPERATOR", "FAILED", "FIRST"}};
  for (const Suspect& suspect : suspects) {
    rows.push_back({suspect.op, WithCommas(suspect.failed_calls), suspect.first});
    if (!json) continue;
    view::Suspect row;
    row.set_op(suspect.op);
    row.set_failed_calls(suspect.failed_calls);
    row.set_first(suspect.first);
    PrintJson(row);
  }
  if (!json) PrintTable(rows);
  return Conclude(/*found=*/true, summary.completeness(), /*aside=*/true);
}

}  // namespace

absl::StatusOr<std::vector<Suspect>> FindSuspects(const Connection& server,
                                                  const std::string& run) {
  ABSL_ASSIGN_OR_RETURN(const auto summary, SettledSummary(server, {.run = run, .wait = true}));
  return SuspectsIn(summary);
}

void AddSuspectsCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "suspects",
      .summary = "List the operators that a run's failures blame, which exec --fix replaces",
      .examples = {{"What exec --fix would replace", "suspects first-try"}}};
  auto& run = line.Keep<std::string>();
  auto& json = line.Keep<bool>();
  auto& accepted = line.Keep<GapKinds>();
  CLI::App& command = line.Add(
      help, [&](const Connection& server) { return RunSuspects(server, run, accepted, json); },
      &run);
  command.add_option("RUN", run, "A run, or the folder of a check")->required();
  AddAcceptedGaps(command, accepted);
  command.add_flag("--json", json, "One JSON object a line");
}

}  // namespace probe
