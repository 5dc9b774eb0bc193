#include "cli/findings.h"

#include "common/text.h"

namespace probe {
namespace {

// With fewer calls than this, one failing alone says little.
constexpr uint64_t kEnoughCalls = 4;

}  // namespace

uint64_t CheckedCalls(const v1::Counts& counts) {
  return counts.failed() + counts.warned() + counts.passed();
}

bool AnyValueChecked(const v1::Counts& counts) { return CheckedCalls(counts) > counts.views(); }

uint64_t StoredCalls(const v1::Counts& counts) {
  return CheckedCalls(counts) + counts.skipped() + counts.pending();
}

Exit ExitFor(const v1::Counts& counts) {
  if (counts.failed() > 0) return Exit::kSomethingFound;
  return counts.pending() > 0 || !AnyValueChecked(counts) ? Exit::kCouldNotTell
                                                          : Exit::kNothingFound;
}

Exit ExitFor(const v1::GetSummaryResponse& summary) {
  if (NothingOverflowed(summary)) return Exit::kNothingFound;
  const Exit exit = ExitFor(summary.counts());
  return exit == Exit::kNothingFound && summary.uncompared_steps() > 0 ? Exit::kCouldNotTell : exit;
}

bool ChecksOverflow(const v1::GetSummaryResponse& summary) {
  return !summary.attempts().empty() &&
         std::ranges::all_of(summary.attempts(), [](const v1::Attempt& attempt) {
           return attempt.environment().task() == "overflow_check";
         });
}

bool NothingOverflowed(const v1::GetSummaryResponse& summary) {
  return ChecksOverflow(summary) &&
         std::ranges::all_of(summary.attempts(), [](const v1::Attempt& attempt) {
           return attempt.finished() &&
                  attempt.records() + StoredCalls(attempt.counts()) + attempt.counts().lost() == 0;
         });
}

std::string_view TroubleAroundCall(v1::Cause cause) {
  switch (cause) {
    case v1::CAUSE_MISMATCHED_COLLECTIVE:
      return "the ranks called different collectives";
    case v1::CAUSE_REPLICA_DRIFT:
      return "replicas of a weight drifted apart";
    case v1::CAUSE_CHANGED_IN_MEMORY:
      return "a tensor changed between two operators";
    default:
      return "";
  }
}

const v1::Attempt& AttemptOf(const v1::GetSummaryResponse& summary, uint32_t rank,
                             uint32_t attempt) {
  const auto key = [](const v1::Attempt& a) { return std::pair(a.rank(), a.attempt()); };
  const auto found =
      std::ranges::lower_bound(summary.attempts(), std::pair(rank, attempt), {}, key);
  const bool there = found != summary.attempts().end() && key(*found) == std::pair(rank, attempt);
  return there ? *found : v1::Attempt::default_instance();
}

const Finding* FindingOf(const v1::GetSummaryResponse& summary, const v1::Result& result) {
  const auto key = [](const v1::Result& r) {
    const v1::Verdict& verdict = r.verdict();
    return std::tuple(
        verdict.outcome(), verdict.cause(),
        verdict.outcome() == v1::OUTCOME_FAIL && verdict.blame() == v1::BLAME_DEVICE_AND_BENCH,
        std::string_view(r.op()));
  };
  for (const Finding& finding : summary.findings()) {
    if (key(finding.first()) == key(result)) return &finding;
  }
  return nullptr;
}

Spread SpreadOf(const Finding& finding) {
  if (finding.calls() == 1 && finding.checked_calls() >= kEnoughCalls) return Spread::kOneCall;
  const bool one_rank = std::ranges::all_of(finding.places(), [&](const Finding::Place& place) {
    return place.rank() == finding.first().id().rank();
  });
  return one_rank && finding.checked_ranks() > 1 ? Spread::kOneRank : Spread::kGeneral;
}

std::string SpreadWord(Spread spread) {
  return spread == Spread::kOneCall   ? "one_call"
         : spread == Spread::kOneRank ? "one_rank"
                                      : "general";
}

std::string SpreadAdvice(const Finding& finding) {
  // Its advice is about kernels, which a repro can run.
  const v1::Result& first = finding.first();
  if (!TroubleAroundCall(first.verdict().cause()).empty() || first.op().starts_with("c10d::"))
    return "";
  switch (SpreadOf(finding)) {
    case Spread::kOneCall:
      return absl::StrCat("one call only, of ", WithCommas(finding.checked_calls()),
                          ": a rare shape or flaky hardware; a repro's --repeat tells which");
    case Spread::kOneRank:
      return absl::StrCat("one rank only, of ", finding.checked_ranks(),
                          ": suspect its card, or what is installed on its host");
    case Spread::kGeneral:
      break;
  }
  return "";
}

std::string BlameAdvice(v1::Blame blame) {
  if (blame == v1::BLAME_DEVICE_ONLY) return "the device alone; the bench gets it right";
  return blame == v1::BLAME_DEVICE_AND_BENCH ? "the bench too, so the fault is likely torch's own"
                                             : "";
}

}  // namespace probe
