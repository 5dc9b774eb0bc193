#include "cli/terminal/comparison_report.h"

#include <map>

#include "absl/strings/str_format.h"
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
constexpr int kHarmlessShown = 4;
// The headline names rounding beyond this.
constexpr double kLargeRoundingError = 0.1;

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
  // A checkpoint has no steps, ranks or phases.
  const std::string when = finding.phase() == v1::PHASE_UNSPECIFIED && finding.op().empty()
                               ? ""
                               : absl::StrCat(" (step ", finding.step(), ", rank ", finding.rank(),
                                              ", ", Word(finding.phase()), ")");
  add(finding.op().empty() ? "tensor" : "call",
      NameInPhase(finding.name(), finding.phase()) + when);
  if (finding.reference_name() != finding.name()) add("reference", finding.reference_name());
  add("module", finding.module());
  add("source", absl::StrCat(finding.source(), finding.code().empty() ? "" : "  ", finding.code()));
  add("why", finding.reason());
  const std::string_view repeated = finding.op().empty() ? "more tensor" : "more call";
  if (finding.calls() > 1) add("repeats", Counted(finding.calls() - 1, repeated) + " like it");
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
        {summary.steps() == 0
             ? ""
             : absl::StrCat("  step ", finding->step(), ", rank ", finding->rank()),
         finding->name(),
         Headline(*finding) + (finding->value().empty() ? "" : " (" + finding->value() + ")")});
  }
  if (rows.empty()) return;
  Print("Further findings");
  PrintTable(rows);
  if (unshown > 0) Print("  ... and ", WithCommas(unshown), " more, which --json lists");
  Print("");
}

void PrintHarmless(const v1::CompareSummary& summary) {
  if (summary.harmless().empty()) return;
  std::vector<std::vector<std::string>> rows;
  for (const Divergence& note : summary.harmless()) {
    if (rows.size() < kHarmlessShown) rows.push_back({"  " + note.name(), Headline(note)});
  }
  Print("Differences that lead to the same values");
  PrintTable(rows);
  const size_t unshown = summary.harmless_size() - rows.size();
  if (unshown > 0)
    Print("  ... and ", WithCommas(unshown), " more; --exact reports the calls' differences");
  Print("");
}

// The greatest relative error that was put down to rounding, and where it is.
std::pair<double, std::string> Roughest(const v1::CompareSummary& summary) {
  const v1::CompareSummary::Values& values = summary.values();
  if (values.agreeing() > 0) return {values.largest_rounding(), values.roughest()};
  return {summary.largest_rounding(), ""};
}

std::string CallCounts(const v1::CompareSummary& summary) {
  uint64_t total = 0;
  std::vector<std::string> parts;
  const auto count = [&](uint64_t calls, std::string_view words) {
    total += calls;
    if (calls > 0) parts.push_back(absl::StrCat(WithCommas(calls), " ", words));
  };
  count(summary.identical(), "identical");
  count(summary.rounding(), "within rounding");
  if (summary.harmless().empty()) {
    count(summary.introduced(), "where a difference begins");
    count(summary.inherited(), "that differ because of an earlier call");
  } else {
    count(summary.introduced() + summary.inherited(), "that are not alike");
  }
  count(summary.without_values(),
        summary.mode() == Place::MODE_STRUCTURE ? "in both runs" : "with no values");
  count(summary.only_tested(), "only in the tested run");
  count(summary.only_reference(), "only in the reference");
  return absl::StrCat("Compared ", Counted(total, "call"), " in ", Counted(summary.steps(), "step"),
                      " of ", Counted(summary.ranks(), "rank"), ": ", absl::StrJoin(parts, ", "),
                      ".");
}

void AddValueFigures(const v1::CompareSummary::Values& values, std::vector<std::string>& lines) {
  const uint64_t total = values.agreeing() + values.differing();
  if (total == 0) return;
  lines.push_back(absl::StrCat(
      "Compared ", Counted(total, "value"), " by name",
      values.joined() > 0 ? absl::StrCat(", ", WithCommas(values.joined()),
                                         " of them joined from several ranks or passes")
                          : "",
      ": ",
      values.differing() == 0 ? "all agree."
                              : absl::StrCat(WithCommas(values.differing()),
                                             values.differing() == 1 ? " differs." : " differ.")));
  if (values.largest_rounding() > 0) {
    lines.push_back(absl::StrCat("Their rounding reaches a relative error of ",
                                 Brief(values.largest_rounding()), ", in ", values.roughest(),
                                 "."));
  }
  if (values.additions().empty()) return;
  const auto addition = [](std::string* out, const v1::CompareSummary::Values::Addition& added) {
    absl::StrAppend(out, added.module().empty() ? "the model" : added.module(), " (",
                    Word(added.phase()), ", ", Brief(added.error()), ")");
  };
  lines.push_back(absl::StrCat(
      "The modules that add the most: ", absl::StrJoin(values.additions(), ", ", addition), "."));
}

}  // namespace

std::string AgreementText(const v1::CompareSummary& summary) {
  if (const auto [error, where] = Roughest(summary); error > kLargeRoundingError) {
    return absl::StrFormat("No fault was found, but rounding reaches a relative error of %.0f%%%s.",
                           100 * error, where.empty() ? "" : " in " + where);
  }
  return summary.harmless().empty()
             ? "No divergence."
             : "No divergence: the values agree, although the runs' calls differ.";
}

std::vector<std::string> ComparisonFigures(const v1::CompareSummary& summary) {
  std::vector<std::string> lines;
  if (summary.steps() > 0) lines.push_back(CallCounts(summary));
  if (summary.rounding() > 0 && summary.values().largest_rounding() == 0 &&
      summary.harmless().empty()) {
    lines.push_back(absl::StrCat("Rounding first shows at ", summary.first_rounding(),
                                 ", and reaches a relative error of ",
                                 Brief(summary.largest_rounding()), "."));
  }
  AddValueFigures(summary.values(), lines);
  if (summary.mode() == Place::MODE_STATISTICS) {
    lines.emplace_back("Only statistics were compared, which cannot see the order of elements.");
  }
  if (summary.mode() == Place::MODE_STRUCTURE)
    lines.emplace_back("Only the structure was compared, and no value.");
  return lines;
}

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
      {Divergence::CAUSE_RANDOMNESS, "the random numbers differ"},
      {Divergence::CAUSE_GRADIENTS, "the gradients differ"},
      {Divergence::CAUSE_UPDATE, "the optimizer's update differs"},
      {Divergence::CAUSE_ROUNDING, "rounding changes the values"}};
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
    Print(gap.empty() ? AgreementText(summary) : "The comparison " + gap);
  }
  const auto say = [&](const std::string& line) { json ? Note(line) : Print(line); };
  if (!json && summary.divergences().empty()) PrintHarmless(summary);
  for (const v1::CompareSummary::Setting& setting : summary.settings()) {
    say(absl::StrCat("Set up differently: ", setting.name(), " is ", setting.tested(), ", against ",
                     setting.reference(), setting.call().empty() ? "" : ", first at ",
                     setting.call()));
  }
  std::ranges::for_each(ComparisonFigures(summary), say);
  // The gaps go to standard error, where compare() in Python finds its error's message.
  return Conclude(!summary.divergences().empty(), summary.completeness(), /*aside=*/true);
}

}  // namespace probe
