#include "cli/terminal/findings.h"

#include "common/base/text.h"
#include "common/record/verdict_text.h"

namespace probe {
namespace {

// With fewer calls than this, one failing alone says little.
constexpr uint64_t kEnoughCalls = 4;

}  // namespace

Exit ExitFor(const v1::GetSummaryResponse& summary) {
  return ExitFor(summary.counts().failed() > 0, summary.completeness());
}

bool IsLive(const v1::GetSummaryResponse& summary) {
  return std::ranges::any_of(summary.attempts(), &v1::Attempt::connected);
}

bool HasEnded(const v1::GetSummaryResponse& summary) {
  return std::ranges::all_of(summary.attempts(), &v1::Attempt::finished) &&
         std::ranges::count(summary.completeness().gaps(), v1::Completeness::KIND_MISSING_RANK,
                            &v1::Completeness::Gap::kind) == 0;
}

std::string_view TroubleAroundCall(v1::Cause cause) {
  switch (cause) {
    case v1::CAUSE_MISMATCHED_COLLECTIVE:
      return "the ranks called different collectives";
    case v1::CAUSE_REPLICA_DRIFT:
      return "replicas of a weight drifted apart";
    case v1::CAUSE_WRONG_SHARDING:
      return "a DTensor call differs from the plain operator on the whole tensors";
    case v1::CAUSE_CHANGED_IN_MEMORY:
      return "a tensor changed between two operators";
    case v1::CAUSE_SAVED_TENSOR_CHANGED:
      return "a saved tensor changed before its backward";
    case v1::CAUSE_NEW_RANDOM_DRAW:
    case v1::CAUSE_RECOMPUTED_FROM_OTHER_INPUTS:
      return "activation checkpointing recomputed other values";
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
  // An error that the bench repeats is no fault of one card.
  const bool repeats = first.verdict().blame() == v1::BLAME_DEVICE_AND_BENCH ||
                       !first.verdict().known_inaccuracy().empty();
  switch (SpreadOf(finding)) {
    case Spread::kOneCall:
      return absl::StrCat("one call only, of ", WithCommas(finding.checked_calls()),
                          repeats
                              ? ": the error depends on that call's shapes or values"
                              : ": a rare shape or flaky hardware; a repro's --repeat tells which");
    case Spread::kOneRank:
      return absl::StrCat("one rank only, of ", finding.checked_ranks(),
                          repeats ? ": the error depends on that rank's data"
                                  : ": suspect its card, or what is installed on its host");
    case Spread::kGeneral:
      break;
  }
  return "";
}

std::string LastPassAdvice(const Finding& finding) {
  if (!finding.has_last_passed_step()) return "";
  return absl::StrCat("This operator last passed in step ", finding.last_passed_step(),
                      ". Go back to a checkpoint from that step or before it.");
}

std::string BlameAdvice(const v1::Verdict& verdict) {
  if (!verdict.known_inaccuracy().empty()) {
    return "This is a known inaccuracy of PyTorch. " + verdict.known_inaccuracy();
  }
  switch (verdict.blame()) {
    case v1::BLAME_DEVICE_ONLY:
      return "Replaying the call on the server gives the right result, so the fault is in the "
             "training host's device or kernel.";
    case v1::BLAME_DEVICE_AND_BENCH:
      return "Replaying the call on the server gives a wrong result too, so this is probably a bug "
             "in PyTorch.";
    default:
      return StageText(verdict);
  }
}

}  // namespace probe
