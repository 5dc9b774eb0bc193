#include "cli/terminal/results_report.h"

#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/terminal/findings.h"
#include "common/base/text.h"
#include "common/completeness/capture_gaps.h"
#include "common/record/record_names.h"
#include "comparator/analysis/diagnosis/jobs.h"

namespace probe {
namespace {

constexpr int kDetailedFindings = 2;
constexpr int kBriefFindings = 6;
constexpr size_t kListedItems = 4;

std::string Headline(const Finding& finding) {
  return absl::StrCat(absl::AsciiStrToUpper(Word(finding.first().verdict().outcome())), "  ",
                      finding.first().op(), "  ", ExtentText(finding));
}

void PrintFinding(const Finding& finding) {
  const v1::Result& first = finding.first();
  const v1::Verdict& verdict = first.verdict();
  PrintColoured(verdict.outcome(), Headline(finding));
  PrintField("first",
             absl::StrCat(NameInPhase(first.name(), first.phase()), ", step ", first.step(), ", ",
                          Word(first.phase()), ", id ", IdText(first.id())));
  PrintField("where", absl::StrCat(first.module(),
                                   first.module().empty() || first.source().empty() ? "" : ", ",
                                   first.source()));
  PrintField("tensors", absl::StrJoin(verdict.tensors(), ", "));
  PrintField("error", verdict.reason());
  PrintField("cause", CauseText(verdict));
  PrintField("blame", BlameAdvice(verdict));
  PrintField("spread", SpreadAdvice(finding));
  PrintField("since", LastPassAdvice(finding));
}

// One bad card stands out here, whatever operators it spoils.
void PrintDevices(const v1::GetSummaryResponse& summary) {
  struct Device {
    uint64_t failed = 0;
    uint64_t checked = 0;
    std::set<uint32_t> ranks;
  };
  std::map<std::string, Device> by_name;
  for (const v1::Attempt& attempt : summary.attempts()) {
    const v1::Environment& environment = attempt.environment();
    const std::string& uuid = environment.device_uuid();
    Device& device = by_name[DeviceText(environment) + (uuid.empty() ? "" : " " + uuid)];
    device.failed += attempt.counts().failed();
    device.checked += CheckedCalls(attempt.counts());
    if (attempt.counts().failed() > 0) device.ranks.insert(attempt.rank());
  }
  std::vector<std::pair<std::string, Device>> failing;
  std::ranges::copy_if(by_name, std::back_inserter(failing),
                       [](const auto& d) { return d.second.failed > 0; });
  if (failing.empty()) return;
  std::ranges::stable_sort(failing, std::greater(), [](const auto& d) { return d.second.failed; });
  Print("Failures are on ", failing.size(), " of ", Counted(by_name.size(), "device"), ":");
  failing.resize(std::min(failing.size(), kListedItems));
  for (const auto& [name, device] : failing) {
    Print("      ", name, ", ", RanksText(device.ranks), ": ", WithCommas(device.failed), " of ",
          Counted(device.checked, "call"));
  }
}

// How many records there are, if the run has nothing else.
uint64_t OnlyRecords(const v1::GetSummaryResponse& summary) {
  uint64_t records = 0;
  for (const v1::Attempt& attempt : summary.attempts()) records += attempt.records();
  return StoredCalls(summary.counts()) + summary.counts().lost() == 0 ? records : 0;
}

// A failure is above 1, and must not read as if it were not.
std::string ScoreText(double score) {
  return score > 1 && Brief(score) == "1" ? "just over the"
                                          : "up to " + Brief(score) + " times the";
}

}  // namespace

std::string ExtentText(const Finding& finding) {
  std::set<uint32_t> ranks;
  for (const Finding::Place& place : finding.places()) ranks.insert(place.rank());
  return absl::StrCat(WithCommas(finding.calls()), " of ", Counted(finding.checked_calls(), "call"),
                      " on ", RanksText(ranks),
                      std::isfinite(finding.max_score())
                          ? ", " + ScoreText(finding.max_score()) + " allowed error"
                          : "");
}

std::string Conclusion(const v1::GetSummaryResponse& summary) {
  std::set<std::string> wrong;
  std::set<std::string_view> others;
  for (const Finding& finding : summary.findings()) {
    const v1::Verdict& verdict = finding.first().verdict();
    if (verdict.outcome() != v1::OUTCOME_FAIL) continue;
    const std::string_view other = TroubleAroundCall(verdict.cause());
    if (other.empty()) wrong.insert(finding.first().op());
    if (!other.empty()) others.insert(other);
  }
  std::vector<std::string> troubles(others.begin(), others.end());
  if (!wrong.empty())
    troubles.insert(troubles.begin(),
                    Counted(wrong.size(), "operator") + " computed wrong numbers");
  if (!troubles.empty()) return absl::StrJoin(troubles, "; ");
  // A filter on verdicts may have left the failures out of the findings.
  if (summary.counts().failed() > 0) return Counted(summary.counts().failed(), "call") + " failed";
  if (std::string gap = GapHeadline(summary.completeness()); !gap.empty()) return gap;
  const bool no_hit = ChecksOverflow(summary.attempts()) &&
                      OnlyRecords(summary) + StoredCalls(summary.counts()) == 0;
  const int accepted = summary.completeness().gaps_size();
  return absl::StrCat(no_hit ? "no call touched a NaN or an infinity" : "no call failed",
                      IsLive(summary) ? " so far" : "",
                      accepted > 0 ? ", with " + Counted(accepted, "accepted gap") : "");
}

std::string CoverageText(const v1::GetSummaryResponse& summary) {
  const v1::Counts& c = summary.counts();
  if (const uint64_t records = OnlyRecords(summary);
      records > 0 && summary.unmatched_filters().empty()) {
    return Counted(records, "record") +
           " of modules, APIs or saved values: 0 checked (these get no verdict)";
  }
  return absl::StrCat(
      Counted(StoredCalls(c) + c.lost(), "call"), ": ", WithCommas(CheckedCalls(c)), " checked (",
      WithCommas(c.failed()), " failed, ", WithCommas(c.warned()), " warned, ",
      WithCommas(c.passed()), " passed",
      c.views() > 0 ? absl::StrCat(", ", WithCommas(c.views()), " of them views") : "",
      c.accepted() > 0 ? absl::StrCat(", ", WithCommas(c.accepted()), " accepted") : "", "), ",
      WithCommas(c.skipped()), " skipped, ",
      c.pending() > 0 ? WithCommas(c.pending()) + " pending, " : "", WithCommas(c.lost()), " lost");
}

void PrintReport(const std::string& run, const v1::GetSummaryResponse& summary) {
  Print("Run ", run, ": ", Conclusion(summary));
  const auto& findings = summary.findings();
  for (int i = 0; i < std::min(findings.size(), kDetailedFindings + kBriefFindings); ++i) {
    if (i <= kDetailedFindings) Print();
    if (i < kDetailedFindings) {
      PrintFinding(findings[i]);
    } else {
      const v1::Result& first = findings[i].first();
      PrintColoured(
          first.verdict().outcome(),
          absl::StrCat(
              Headline(findings[i]), "; ", Spaced(Word(first.verdict().cause())),
              first.verdict().known_inaccuracy().empty() ? "" : "; a known inaccuracy of PyTorch",
              "; id ", IdText(first.id())));
    }
  }
  if (const int more = findings.size() - kDetailedFindings - kBriefFindings; more > 0) {
    Print("... and ", more, " more; --verdict fail,warn lists every call");
  }
  Print();
  PrintDevices(summary);
  Print(CoverageText(summary));
  if (!summary.skipped().empty()) Print("Skipped: ", SkipsText(summary));
  if (const std::string judged = JudgedText(summary.counts()); !judged.empty()) {
    Print("Judged: ", judged);
  }
}

void PrintNextSteps(const std::string& run, const v1::GetSummaryResponse& summary) {
  const auto& findings = summary.findings();
  if (findings.empty()) return;
  const std::string call = absl::StrCat(run.starts_with('-') ? "-- " : "", ShellWord(run), " ",
                                        IdText(findings[0].first().id()));
  const v1::Verdict& top = findings[0].first().verdict();
  const bool has_repro = !top.reference().empty() && top.cause() != v1::CAUSE_WRONG_SHARDING &&
                         !findings[0].first().op().starts_with("Autograd.");
  Print("Next: probe show ", call, has_repro ? ", or probe repro " + call : "");
}

}  // namespace probe
