#include "common/completeness/completeness.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"

namespace probe {
namespace {

using Gap = v1::Completeness::Gap;

constexpr GapKind kNeverAccepted = v1::Completeness::KIND_NOTHING_CHECKED;

}  // namespace

Exit ExitFor(bool found, const v1::Completeness& completeness) {
  if (found) return Exit::kSomethingFound;
  return std::ranges::all_of(completeness.gaps(), &Gap::accepted) ? Exit::kNothingFound
                                                                  : Exit::kCouldNotTell;
}

void AddGap(v1::Completeness& completeness, GapKind kind, std::string_view missing,
            std::string_view remedy, std::string_view detail) {
  auto& gaps = *completeness.mutable_gaps();
  Gap& gap = *gaps.Add();
  gap.set_kind(kind);
  gap.set_missing(ValidUtf8(missing));
  gap.set_remedy(ValidUtf8(remedy));
  gap.set_detail(ValidUtf8(detail));
  for (int i = gaps.size() - 1; i > 0 && gaps[i - 1].kind() > kind; --i)
    gaps.SwapElements(i, i - 1);
}

void AddGapsOf(std::string_view whose, const v1::Completeness& part, v1::Completeness& whole) {
  for (const Gap& gap : part.gaps()) {
    AddGap(whole, gap.kind(),
           whose.empty() ? gap.missing() : absl::StrCat("in ", whose, ", ", gap.missing()),
           gap.remedy(), gap.detail());
  }
  for (const std::string& note : part.notes()) {
    whole.add_notes(whose.empty() ? note : absl::StrCat("Of ", whose, ": ", note));
  }
}

std::string AcceptableGapWords() {
  return std::string(absl::StripSuffix(AllWords<GapKind>(), ", " + Word(kNeverAccepted)));
}

absl::StatusOr<GapKind> AcceptableGap(const std::string& word) {
  const std::optional<GapKind> kind = FromWord<GapKind>(word);
  if (kind && *kind != kNeverAccepted) return *kind;
  return absl::InvalidArgumentError(absl::StrCat(
      "\"", Printable(word), "\" is not a kind of gap that can be accepted; those are ",
      AcceptableGapWords()));
}

void AcceptGaps(const GapKinds& kinds, v1::Completeness& completeness) {
  for (Gap& gap : *completeness.mutable_gaps()) {
    gap.set_accepted(gap.kind() != kNeverAccepted && kinds.contains(gap.kind()));
  }
}

std::string GapHeadline(const v1::Completeness& completeness) {
  const auto first = std::ranges::find(completeness.gaps(), false, &Gap::accepted);
  if (first == completeness.gaps().end()) return "";
  const uint64_t others = std::ranges::count(completeness.gaps(), false, &Gap::accepted) - 1;
  return absl::StrCat("could not tell, because ", first->missing(),
                      others > 0 ? " (and " + Counted(others, "more gap") + ")" : "", ". ",
                      first->remedy());
}

std::string GapText(const Gap& gap) {
  return absl::StrCat(gap.accepted() ? "Accepted gap (" : "Gap (", Word(gap.kind()),
                      "): ", gap.missing(), gap.detail().empty() ? "" : " (" + gap.detail() + ")",
                      ".", gap.accepted() ? "" : " " + gap.remedy());
}

std::vector<std::string> GapLines(const v1::Completeness& completeness) {
  std::vector<std::string> lines;
  std::ranges::transform(completeness.gaps(), std::back_inserter(lines), GapText);
  lines.insert(lines.end(), completeness.notes().begin(), completeness.notes().end());
  return lines;
}

std::vector<std::string> KindsToAccept(const v1::Completeness& completeness) {
  if (ExitFor(false, completeness) == Exit::kNothingFound) return {};
  std::vector<std::string> words;
  for (const Gap& gap : completeness.gaps()) {
    if (gap.kind() == kNeverAccepted) return {};
    if (words.empty() || words.back() != Word(gap.kind())) words.push_back(Word(gap.kind()));
  }
  return words;
}

}  // namespace probe
