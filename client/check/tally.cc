#include "client/check/tally.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/completeness/capture_gaps.h"
#include "common/record/record.h"
#include "common/record/verdict.h"
#include "common/record/verdict_text.h"

namespace probe::check {
namespace {

constexpr size_t kListedFindings = 8;

}  // namespace

void Tally::Add(const v1::Call& call, const std::string& row, std::string_view source,
                const v1::Verdict& verdict) {
  const std::string& op = call.op().name().text();
  ++outcomes_[verdict.outcome()];
  if (verdict.outcome() == v1::OUTCOME_SKIP) {
    v1::Result result;
    result.set_op(op);
    *result.mutable_verdict() = verdict;
    skipped_.Add(result, v1::Attempt(), 1);
    return;
  }
  ++checked_by_op_[op];
  views_ += verdict.view() ? 1 : 0;
  accepted_ += verdict.accepted() ? 1 : 0;
  if (!IsFinding(verdict.outcome())) return;
  auto place = std::ranges::find_if(findings_, [&](const Finding& finding) {
    return IsWorse(verdict.outcome(), finding.verdict.outcome()) ||
           (finding.op == op && finding.verdict.outcome() == verdict.outcome() &&
            finding.verdict.cause() == verdict.cause());
  });
  if (place == findings_.end() || place->verdict.outcome() != verdict.outcome()) {
    place = findings_.insert(
        place,
        {op, 0, row, CallName(call), ModuleOfFinding(ModuleName(call), verdict),
         ValidUtf8(verdict.source().empty() ? source : verdict.source()), call.phase(), verdict});
  }
  ++place->calls;
}

uint64_t Tally::calls(v1::Outcome outcome) const {
  const auto found = outcomes_.find(outcome);
  return found == outcomes_.end() ? 0 : found->second;
}

uint64_t Tally::checked() const {
  return calls(v1::OUTCOME_FAIL) + calls(v1::OUTCOME_WARN) + calls(v1::OUTCOME_PASS);
}

uint64_t Tally::unseen() const {
  uint64_t all = 0;
  for (const auto& [reason, count] : gaps_) all += count;
  return all;
}

v1::Completeness Tally::Completeness(const GapKinds& accepted) const {
  Attempts process;
  v1::Attempt& attempt = *process.Add();
  for (const auto& [reason, calls] : gaps_) {
    v1::Gap& gap = *attempt.add_gaps();
    gap.set_reason(reason);
    gap.set_calls(calls);
  }
  v1::GetSummaryResponse summary;
  skipped_.CopyTo(summary);
  v1::Completeness completeness;
  AddLosses(process, completeness);
  AddSkipGaps(summary, completeness);
  if (calls_with_values_checked() == 0) {
    probe::AddGap(completeness, v1::Completeness::KIND_NOTHING_CHECKED, "no value was checked",
                  "Run operators that compute inside the block.");
  }
  AcceptGaps(accepted, completeness);
  return completeness;
}

std::string Tally::Conclusion(const v1::Completeness& completeness) const {
  std::set<std::string_view> wrong;
  for (const Finding& finding : findings_) {
    if (finding.verdict.outcome() == v1::OUTCOME_FAIL) wrong.insert(finding.op);
  }
  if (!wrong.empty()) return Counted(wrong.size(), "operator") + " failed";
  const std::string gap = GapHeadline(completeness);
  return gap.empty() ? "no call failed" : gap;
}

void Tally::Describe(const Finding& finding, std::vector<std::string>& lines) const {
  const v1::Verdict& verdict = finding.verdict;
  lines.push_back(absl::StrCat(absl::AsciiStrToUpper(Word(verdict.outcome())), "  ", finding.op,
                               "  ", WithCommas(finding.calls), " of ",
                               Counted(checked_by_op_.at(finding.op), "call")));
  const auto field = [&](std::string_view label, const std::string& text) {
    if (!text.empty()) lines.push_back(absl::StrCat("      ", label, "  ", text));
  };
  field("first", absl::StrCat(finding.name, ", ", Word(finding.phase), ", row ", finding.row));
  field("where",
        absl::StrCat(finding.module, finding.module.empty() || finding.source.empty() ? "" : ", ",
                     finding.source));
  field("error", verdict.reason());
  field("cause", CauseText(verdict));
  field("stage", StageText(verdict));
  field("known", verdict.known_inaccuracy());
}

std::string Tally::Report(const v1::Completeness& completeness) const {
  std::vector<std::string> lines = {Conclusion(completeness)};
  for (size_t i = 0; i < std::min(findings_.size(), kListedFindings); ++i) {
    Describe(findings_[i], lines);
  }
  if (findings_.size() > kListedFindings) {
    lines.push_back(absl::StrCat("... and ", findings_.size() - kListedFindings, " more"));
  }
  const uint64_t skipped = calls(v1::OUTCOME_SKIP);
  lines.push_back(absl::StrCat(
      Counted(checked() + skipped, "call"), ": ", WithCommas(checked()), " checked (",
      WithCommas(calls(v1::OUTCOME_FAIL)), " failed, ", WithCommas(calls(v1::OUTCOME_WARN)),
      " warned, ", WithCommas(calls(v1::OUTCOME_PASS)), " passed, ", WithCommas(views_),
      " of them views", accepted_ > 0 ? absl::StrCat(", ", WithCommas(accepted_), " accepted") : "",
      "), ", WithCommas(skipped), " skipped"));
  v1::GetSummaryResponse summary;
  skipped_.CopyTo(summary);
  if (skipped > 0) lines.push_back("Skipped: " + SkipsText(summary));
  std::ranges::move(GapLines(completeness), std::back_inserter(lines));
  if (const std::vector<std::string> kinds = KindsToAccept(completeness);
      !kinds.empty() && calls(v1::OUTCOME_FAIL) == 0) {
    lines.push_back(absl::StrCat("To pass in spite of these gaps, give accept_gaps=[\"",
                                 absl::StrJoin(kinds, "\", \""), "\"]"));
  }
  return absl::StrJoin(lines, "\n",
                       [](std::string* out, const std::string& line) { *out += Printable(line); });
}

}  // namespace probe::check
