// `probe show` prints one call in full: its verdict, its arguments and its stack.

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "cli/terminal/call_text.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/views.h"
#include "common/base/text.h"

namespace probe {
namespace {

constexpr size_t kListedOutputs = 12;

void Field(std::string_view label, const std::string& text) {
  if (!text.empty()) Print(absl::StrFormat("%-10s %s", label, text));
}

void Section(std::string_view title, const std::vector<std::string>& lines) {
  if (lines.empty()) return;
  Print();
  Print(title);
  for (const std::string& line : lines) Print("  ", line);
}

std::string Describe(const v1::Errors& errors) {
  return absl::StrCat("score ", Brief(errors.score()), " (element ", Brief(errors.element_score()),
                      ", overall ", Brief(errors.overall_score()), ", bias ",
                      Brief(errors.bias_score()), "), largest error ", Brief(errors.max_absolute()),
                      ", relative ", Brief(errors.relative()));
}

std::vector<std::string> DescribeChecks(const v1::Verdict& verdict) {
  std::vector<v1::OutputCheck> checks(verdict.outputs().begin(), verdict.outputs().end());
  std::ranges::stable_sort(checks, {}, &v1::OutputCheck::outcome);
  checks.resize(std::min(checks.size(), kListedOutputs));
  std::vector<std::string> lines;
  for (const v1::OutputCheck& check : checks) {
    lines.push_back(absl::StrCat(check.name(), ": ", Word(check.outcome()),
                                 check.problem().empty() ? "" : ": ", check.problem()));
    if (check.tolerance().empty()) continue;
    lines.push_back("  allowed  " + check.tolerance());
    lines.push_back("  device   " + Describe(check.device()));
    lines.push_back("  bench    " +
                    (check.has_bench() ? Describe(check.bench()) : "could not run the call"));
  }
  if (const size_t more = verdict.outputs_size() - checks.size(); more > 0) {
    lines.push_back(absl::StrCat("... and ", more, " more, which --json shows"));
  }
  return lines;
}

void PrintCall(const v1::GetCallResponse& response, const v1::GetSummaryResponse& summary) {
  const v1::Result& result = response.result();
  const v1::Verdict& verdict = result.verdict();
  const v1::Environment& environment = response.environment();
  const v1::Call& call = response.call();
  Field("call", absl::StrCat(result.name(), ", id ", IdText(result.id())));
  Field("operator", result.op());
  Field("verdict", absl::StrCat(Word(verdict.outcome()), ": ", verdict.reason()));
  Field("cause", absl::StrCat(Spaced(Word(verdict.cause())),
                              verdict.cause_detail().empty() ? "" : ": ", verdict.cause_detail()));
  Field("blame", BlameAdvice(verdict));
  if (const Finding* finding = FindingOf(summary, result)) Field("spread", SpreadAdvice(*finding));
  Field("reference", verdict.reference());
  Field("when",
        absl::StrCat("rank ", result.id().rank(), ", step ", result.step(), ", ",
                     Word(result.phase()), call.has_node() ? ", in " + call.node().text() : ""));
  Field("module", result.module());
  Field("device", absl::StrCat(DeviceText(environment), ", ", environment.driver(), ", torch ",
                               environment.torch_version()));
  Field("precision", DescribePrecision(call.precision()));
  if (response.tensors_removed()) {
    Field("tensors",
          "removed by the server's retention, so it has no repro, and a recheck keeps its verdict");
  }
  Section("Arguments, before the call", DescribeArguments(call));
  Section("Results and writes", DescribeResults(call));
  Section("Checks; a score above 1 fails", DescribeChecks(verdict));
  Section(call.has_node() ? "Stack of the forward call, innermost first" : "Stack, innermost first",
          DescribeStack(response.stack()));
}

view::ShownCall ViewOfCall(const v1::GetCallResponse& call, const v1::GetSummaryResponse& summary) {
  view::ShownCall out;
  *out.mutable_result() = ViewOf(call.result(), summary);
  out.set_reference(call.result().verdict().reference());
  out.set_tensors_removed(call.tensors_removed());
  *out.mutable_outputs() = call.result().verdict().outputs();
  *out.mutable_call() = call.call();
  *out.mutable_stack() = call.stack();
  *out.mutable_environment() = call.environment();
  return out;
}

absl::StatusOr<Exit> RunShow(const Connection& server, const CallChoice& choice, bool json) {
  ABSL_ASSIGN_OR_RETURN(const v1::GetCallResponse call, FindCall(server, choice));
  ABSL_ASSIGN_OR_RETURN(const auto summary, server.Summary(choice.run, {}));
  json ? PrintJson(ViewOfCall(call, summary)) : PrintCall(call, summary);
  const v1::Outcome outcome = call.result().verdict().outcome();
  if (outcome == v1::OUTCOME_FAIL) return Exit::kSomethingFound;
  return outcome == v1::OUTCOME_PASS || outcome == v1::OUTCOME_WARN ? Exit::kNothingFound
                                                                    : Exit::kCouldNotTell;
}

}  // namespace

void AddShowCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "show",
      .summary = "Show one call in full",
      .examples = {{"By its id", "show first-try 0:0:103"},
                   {"By its name", "show first-try Functional.gelu.0.backward --step 2"}}};
  auto& choice = line.Keep<CallChoice>();
  auto& json = line.Keep<bool>();
  CLI::App& command = line.Add(
      help, [&](const Connection& server) { return RunShow(server, choice, json); }, &choice.run);
  AddCallChoice(command, choice);
  command.add_flag("--json", json, "One JSON object");
}

}  // namespace probe
