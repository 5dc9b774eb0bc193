#include "cli/terminal/comparison_report.h"

#include <map>

#include "absl/strings/str_join.h"
#include "cli/terminal/conclusion.h"
#include "cli/terminal/output.h"
#include "cli/terminal/views.h"
#include "common/base/text.h"
#include "common/record/record_names.h"

namespace probe {
namespace {

using v1::Divergence;
using Place = v1::ComparedPlace;

constexpr int kFurtherShown = 8;

void PrintFinding(const Divergence& finding) {
  view::Divergence row;
  row.set_name(finding.name());
  row.set_rank(finding.rank());
  row.set_step(finding.step());
  row.set_cause(finding.cause());
  row.set_reason(finding.reason());
  row.set_op(finding.op());
  row.set_phase(finding.phase());
  row.set_module(finding.module());
  row.set_source(finding.source());
  row.set_code(finding.code());
  row.set_value(finding.value());
  row.set_reference_name(finding.reference_name());
  row.set_attempt(finding.attempt());
  row.set_sequence(finding.sequence());
  row.set_calls(finding.calls());
  row.set_changes_values(finding.changes_values());
  if (finding.error() > 0) {
    row.set_error(finding.error());
    row.set_allowed(finding.allowed());
  }
  PrintJson(row);
}

void PrintInFull(std::string_view lead, const Divergence& finding) {
  Print(lead, ": ", Headline(finding));
  std::vector<std::vector<std::string>> rows;
  const auto add = [&](const std::string& label, const std::string& text) {
    if (!text.empty()) rows.push_back({"  " + label, text});
  };
  add("call", absl::StrCat(NameInPhase(finding.name(), finding.phase()), " (step ", finding.step(),
                           ", rank ", finding.rank(), ", ", Word(finding.phase()), ")"));
  if (finding.reference_name() != finding.name()) add("reference", finding.reference_name());
  add("module", finding.module());
  add("source", absl::StrCat(finding.source(), finding.code().empty() ? "" : "  ", finding.code()));
  add("why", finding.reason());
  if (finding.calls() > 1) add("repeats", Counted(finding.calls() - 1, "more call") + " like it");
  PrintTable(rows);
  Print("");
}

void PrintFindings(const v1::CompareSummary& summary) {
  const auto& findings = summary.divergences();
  PrintInFull("First divergence", findings[0]);
  const auto harmful = std::ranges::find_if(findings, &Divergence::changes_values);
  if (harmful != findings.begin() && harmful != findings.end()) {
    PrintInFull("First that changes values", *harmful);
  }
  std::vector<std::vector<std::string>> rows;
  uint64_t unshown = 0;
  for (auto finding = findings.begin() + 1; finding != findings.end(); ++finding) {
    if (finding == harmful) continue;
    if (rows.size() == kFurtherShown) {
      ++unshown;
      continue;
    }
    rows.push_back(
        {absl::StrCat("  step ", finding->step(), ", rank ", finding->rank()), finding->name(),
         Headline(*finding) + (finding->value().empty() ? "" : " (" + finding->value() + ")")});
  }
  if (rows.empty()) return;
  Print("Further findings");
  PrintTable(rows);
  if (unshown > 0) Print("  ... and ", WithCommas(unshown), " more, which --json lists");
  Print("");
}

std::vector<std::string> Closing(const v1::CompareSummary& summary) {
  std::vector<std::string> lines;
  for (const v1::CompareSummary::Setting& setting : summary.settings()) {
    lines.push_back(absl::StrCat("Set up differently: ", setting.name(), " is ", setting.tested(),
                                 ", against ", setting.reference(),
                                 setting.call().empty() ? "" : ", first at ", setting.call()));
  }
  const bool structure = summary.mode() == Place::MODE_STRUCTURE;
  uint64_t total = 0;
  std::vector<std::string> parts;
  const auto count = [&](uint64_t calls, std::string_view words) {
    total += calls;
    if (calls > 0) parts.push_back(absl::StrCat(WithCommas(calls), " ", words));
  };
  count(summary.identical(), "identical");
  count(summary.rounding(), "within rounding");
  count(summary.introduced(), "where a difference begins");
  count(summary.inherited(), "that differ because of an earlier call");
  count(summary.without_values(), structure ? "in both runs" : "with no values");
  count(summary.only_tested(), "only in the tested run");
  count(summary.only_reference(), "only in the reference");
  lines.push_back(absl::StrCat(
      "Compared ", Counted(total, "call"), " in ", Counted(summary.steps(), "step"), " of ",
      Counted(summary.ranks(), "rank"), ": ", absl::StrJoin(parts, ", "), "."));
  if (summary.rounding() > 0) {
    lines.push_back(absl::StrCat("Rounding first shows at ", summary.first_rounding(),
                                 ", and reaches a relative error of ",
                                 Brief(summary.largest_rounding()), "."));
  }
  if (summary.mode() == Place::MODE_STATISTICS) {
    lines.emplace_back("Only statistics were compared, which cannot see the order of elements.");
  }
  if (structure) lines.emplace_back("Only the structure was compared, and no value.");
  return lines;
}

}  // namespace

std::string Headline(const Divergence& finding) {
  static const std::map<Divergence::Cause, std::string_view> kWords = {
      {Divergence::CAUSE_INPUTS, "the inputs differ"},
      {Divergence::CAUSE_WEIGHTS, "the weights differ"},
      {Divergence::CAUSE_ARGUMENTS, "the arguments differ"},
      {Divergence::CAUSE_COMPUTATION, "the computation differs"},
      {Divergence::CAUSE_SHAPE, "the shapes differ"},
      {Divergence::CAUSE_EXTRA_CALL, "an extra call"},
      {Divergence::CAUSE_MISSING_CALL, "a missing call"},
      {Divergence::CAUSE_COMMUNICATION, "what other ranks sent differs"},
      {Divergence::CAUSE_RANDOMNESS, "the random numbers differ"}};
  return std::string(kWords.contains(finding.cause()) ? kWords.at(finding.cause())
                                                      : "the results differ");
}

Exit ReportComparison(const v1::CompareSummary& summary, bool json) {
  const std::string gap = GapHeadline(summary.completeness());
  if (json) {
    std::ranges::for_each(summary.divergences(), PrintFinding);
  } else if (!summary.divergences().empty()) {
    PrintFindings(summary);
  } else {
    Print(gap.empty() ? "No divergence." : "The comparison " + gap);
  }
  for (const std::string& line : Closing(summary)) json ? Note(line) : Print(line);
  // The gaps go to standard error, where compare() in Python finds its error's message.
  return Conclude(!summary.divergences().empty(), summary.completeness(), /*aside=*/true);
}

}  // namespace probe
