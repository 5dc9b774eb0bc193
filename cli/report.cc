#include "cli/report.h"

#include <map>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/findings.h"
#include "common/text.h"
#include "comparator/diagnosis/jobs.h"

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
  PrintField("first", absl::StrCat(first.name(), ", step ", first.step(), ", ", Word(first.phase()),
                                   ", id ", IdText(first.id())));
  PrintField("where", absl::StrCat(first.module(),
                                   first.module().empty() || first.source().empty() ? "" : ", ",
                                   first.source()));
  PrintField("error", verdict.reason());
  PrintField("cause", CauseText(verdict));
  PrintField("wrong", BlameAdvice(verdict.blame()));
  PrintField("spread", SpreadAdvice(finding));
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

// Summed over the ranks that run under a budget, with the greatest budget and overhead of any.
std::optional<std::string> BudgetText(const v1::GetSummaryResponse& summary) {
  v1::Coverage all;
  std::set<uint32_t> ranks;
  for (const v1::Attempt& attempt : summary.attempts()) {
    if (!attempt.has_coverage()) continue;
    const v1::Coverage& own = attempt.coverage();
    ranks.insert(attempt.rank());
    all.set_budget(std::max(all.budget(), own.budget()));
    all.set_overhead(std::max(all.overhead(), own.overhead()));
    all.set_steps(all.steps() + own.steps());
    all.set_watched_steps(all.watched_steps() + own.watched_steps());
    all.set_calls(all.calls() + own.calls());
    all.set_sent_calls(all.sent_calls() + own.sent_calls());
    all.set_combinations(all.combinations() + own.combinations());
    all.set_sent_combinations(all.sent_combinations() + own.sent_combinations());
  }
  if (ranks.empty()) return std::nullopt;
  const bool several = ranks.size() > 1;
  return absl::StrCat("Coverage", several ? ", summed over " + Counted(ranks.size(), "rank") : "",
                      ": ", WithCommas(all.sent_calls()), " of ", Counted(all.calls(), "call"),
                      " and ", WithCommas(all.sent_combinations()), " of ",
                      Counted(all.combinations(), "combination"), " chosen, in ",
                      WithCommas(all.watched_steps()), " of ", Counted(all.steps(), "step"),
                      "; overhead ", several ? "up to " : "", Brief(100 * all.overhead()),
                      "%, budget ", Brief(100 * all.budget()), "%");
}

}  // namespace

std::string ExtentText(const Finding& finding) {
  std::set<uint32_t> ranks;
  for (const Finding::Place& place : finding.places()) ranks.insert(place.rank());
  return absl::StrCat(WithCommas(finding.calls()), " of ", Counted(finding.checked_calls(), "call"),
                      " on ", RanksText(ranks),
                      std::isfinite(finding.max_score())
                          ? ", up to " + Brief(finding.max_score()) + " times the allowed error"
                          : "");
}

std::string Conclusion(const v1::GetSummaryResponse& summary, uint64_t unchosen) {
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
  if (NothingOverflowed(summary)) return "no call touched a NaN or an infinity";
  if (unchosen > 0) return "no call meets the filters; the run has " + Counted(unchosen, "call");
  if (OnlyRecords(summary) > 0) return "no value was checked, as no operator was recorded";
  if (!AnyValueChecked(summary.counts())) return "no value was checked";
  return summary.counts().pending() + summary.uncompared_steps() > 0 ? "no failure so far"
                                                                     : "no call failed";
}

std::string CoverageText(const v1::GetSummaryResponse& summary, uint64_t unchosen) {
  const v1::Counts& c = summary.counts();
  if (const uint64_t records = OnlyRecords(summary); records > 0 && unchosen == 0) {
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

std::vector<std::string> LostRecords(const v1::GetSummaryResponse& summary, bool monitored) {
  std::map<std::string_view, uint64_t> by_kind;
  for (const v1::Attempt& attempt : summary.attempts()) {
    const bool captured =
        attempt.records() + StoredCalls(attempt.counts()) + attempt.counts().lost() > 0;
    const std::string_view kind =
        monitored && !captured   ? "the monitor's readings"
        : captured && !monitored ? "modules, APIs or saved values"
                                 : "the monitor's readings, or of modules, APIs or saved values";
    for (const v1::Gap& gap : attempt.gaps()) by_kind[kind] += gap.records();
  }
  std::vector<std::string> lines;
  for (const auto& [kind, records] : by_kind) {
    if (records > 0)
      lines.push_back(absl::StrCat("Lost: ", Counted(records, "record"), " of ", kind));
  }
  return lines;
}

std::vector<std::string> Caveats(const v1::GetSummaryResponse& summary, bool monitored) {
  std::map<v1::Gap::Reason, uint64_t> lost;
  std::set<uint32_t> present, connected, cut_off, restarted;
  uint32_t world_size = 0;
  for (const v1::Attempt& attempt : summary.attempts()) {
    for (const v1::Gap& gap : attempt.gaps()) {
      if (gap.calls() > 0) lost[gap.reason()] += gap.calls();
    }
    if (!attempt.finished()) (attempt.connected() ? connected : cut_off).insert(attempt.rank());
    present.insert(attempt.rank());
    world_size = std::max(world_size, attempt.environment().world_size());
    if (attempt.attempt() > 0) restarted.insert(attempt.rank());
  }
  std::vector<std::string> lines;
  if (const auto budget = BudgetText(summary)) lines.push_back(*budget);
  for (const auto& [reason, calls] : lost) {
    if (reason == v1::Gap::REASON_COMPILED_KERNEL) {
      lines.push_back(absl::StrCat("Unseen, and so not checked: ", Counted(calls, "call"),
                                   " into compiled code, which goes around the dispatcher"));
      continue;
    }
    lines.push_back(absl::StrCat("Lost, and so not checked: ", Counted(calls, "call"), " (",
                                 Spaced(Word(reason)), ")"));
  }
  std::ranges::move(LostRecords(summary, monitored), std::back_inserter(lines));
  if (present.size() < world_size) {
    lines.push_back(
        absl::StrCat("This covers only ", RanksText(present), " of the job's ", world_size));
  }
  if (!connected.empty()) lines.push_back("Still connected: " + RanksText(connected));
  if (!cut_off.empty()) {
    lines.push_back("Cut off without a goodbye, so calls may be missing: " + RanksText(cut_off));
  }
  if (!restarted.empty()) {
    lines.push_back("Started more than once under this name (--attempt picks one): " +
                    RanksText(restarted));
  }
  if (summary.counts().pending() > 0) {
    lines.push_back(summary.worker_problem().empty()
                        ? "Calls are still being judged; --wait waits for them"
                        : "Calls are not being judged: " + summary.worker_problem());
  } else if (summary.uncompared_steps() > 0) {
    lines.push_back("The ranks are still being compared; --wait waits for that");
  }
  return lines;
}

void PrintReport(const std::string& run, const v1::GetSummaryResponse& summary, bool monitored,
                 uint64_t unchosen) {
  Print("Run ", run, ": ", Conclusion(summary, unchosen));
  const auto& findings = summary.findings();
  for (int i = 0; i < std::min(findings.size(), kDetailedFindings + kBriefFindings); ++i) {
    if (i <= kDetailedFindings) Print();
    if (i < kDetailedFindings) {
      PrintFinding(findings[i]);
    } else {
      const v1::Result& first = findings[i].first();
      PrintColoured(first.verdict().outcome(),
                    absl::StrCat(Headline(findings[i]), "; ", Spaced(Word(first.verdict().cause())),
                                 "; id ", IdText(first.id())));
    }
  }
  if (const int more = findings.size() - kDetailedFindings - kBriefFindings; more > 0) {
    Print("... and ", more, " more; --verdict fail,warn lists every call");
  }
  Print();
  PrintDevices(summary);
  Print(CoverageText(summary, unchosen));
  if (!summary.skipped().empty()) {
    Print("Skipped: ",
          absl::StrJoin(summary.skipped(), ", ", [](std::string* out, const auto& skipped) {
            absl::StrAppend(out, WithCommas(skipped.calls()), " ", Spaced(Word(skipped.skip())));
          }));
  }
  for (const std::string& line : Caveats(summary, monitored)) Print(line);
  if (findings.empty()) return;
  const std::string call = absl::StrCat(run.starts_with('-') ? "-- " : "", ShellWord(run), " ",
                                        IdText(findings[0].first().id()));
  const v1::Verdict& top = findings[0].first().verdict();
  Print("Next: probe show ", call, top.reference().empty() ? "" : ", or probe repro " + call);
}

}  // namespace probe
