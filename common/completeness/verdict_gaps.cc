#include "common/completeness/verdict_gaps.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/completeness/capture_gaps.h"
#include "common/operators/operator_facts.h"
#include "common/record/record.h"

namespace probe {
namespace {

using v1::Completeness;
using Skipped = SkipTally::Skipped;

constexpr int kNamedOperators = 5;

// "3 calls of aten::a, aten::b".
std::string CallsText(const Skipped& group) {
  const int shown = std::min(group.ops_size(), kNamedOperators);
  return absl::StrCat(Counted(group.calls(), "call"), " of ",
                      absl::StrJoin(group.ops().begin(), group.ops().begin() + shown, ", "),
                      shown < group.ops_size() ? " and others" : "");
}

std::string_view SkipPhrase(v1::Skip skip) {
  switch (skip) {
    case v1::SKIP_FILTERED:
      return "left out by a filter";
    case v1::SKIP_UNKNOWN_OPERATOR:
      return "with no reference";
    case v1::SKIP_SIDE_EFFECTS:
      return "with side effects, or with parts on other ranks that cannot be joined";
    case v1::SKIP_RANDOM:
      return "with random results";
    case v1::SKIP_UNINITIALISED:
      return "that only allocate memory";
    case v1::SKIP_NO_VALUES:
      return "that give no value";
    case v1::SKIP_NO_DATA:
      return "without their tensors' values";
    case v1::SKIP_RAISED:
      return "that ended early, by an exception or by checkpointing's early stop";
    case v1::SKIP_DAMAGED:
      return "with damaged tensors";
    case v1::SKIP_BY_DESIGN:
      return "whose backward is by design no derivative of the forward";
    case v1::SKIP_OPAQUE:
      return "with kernels that probe cannot see into";
    default:
      return "that could not be replayed";
  }
}

void AddPending(const v1::GetSummaryResponse& summary, Completeness& out) {
  if (const uint64_t calls = summary.counts().pending(); calls > 0) {
    const bool stuck = !summary.worker_problem().empty();
    AddGap(out, Completeness::KIND_PENDING,
           absl::StrCat(Counted(calls, "call"), calls == 1 ? " is" : " are",
                        stuck ? " not being judged" : " still being judged"),
           stuck ? "See `probe status`, and the server's log." : "Ask again, or wait with --wait.",
           summary.worker_problem());
  } else if (summary.uncompared_steps() > 0) {
    AddGap(out, Completeness::KIND_PENDING, "the ranks are still being compared",
           "Ask again, or wait with --wait.");
  }
}

void AddNothingChecked(const v1::GetSummaryResponse& summary, const v1::Filter& filter,
                       Completeness& out) {
  const auto add = [&](std::string_view missing, std::string_view remedy) {
    AddGap(out, Completeness::KIND_NOTHING_CHECKED, missing, remedy);
  };
  v1::Filter narrowing = filter;
  narrowing.clear_outcomes();
  if (narrowing.ByteSizeLong() > 0 && StoredCalls(summary.counts()) == 0) {
    Completeness unmatched;
    AddUnmatchedFilters({summary.unmatched_filters().begin(), summary.unmatched_filters().end()},
                        unmatched);
    if (unmatched.gaps().empty()) {
      return add("no call meets the filters", "Ask without them to see what the run has.");
    }
    return add("no call meets the filters: " + unmatched.gaps(0).missing(),
               unmatched.gaps(0).remedy());
  }
  const auto other_task = std::ranges::find_if(summary.attempts(), [](const v1::Attempt& attempt) {
    return !attempt.environment().task().empty() && attempt.environment().task() != "tensor";
  });
  if (other_task != summary.attempts().end()) {
    return add(absl::StrCat("no value was checked: the task \"", other_task->environment().task(),
                            "\" sends no tensors to replay"),
               "Use the task \"tensor\" for verdicts, or search these records with "
               "`probe first-nan` and `probe compare`.");
  }
  add("no value was checked",
      "Capture a step in which operators compute, and look at the config's \"step\", \"level\" "
      "and filters.");
}

bool HasSeveralRanks(const v1::GetSummaryResponse& summary) {
  return std::ranges::any_of(summary.attempts(), [](const v1::Attempt& attempt) {
    // Whether replicas were compared was not kept for uploads that name no launch.
    return attempt.environment().world_size() > 1 && attempt.environment().has_launch();
  });
}

}  // namespace

GapKind GapOfSkip(const v1::Result& skipped, const v1::Attempt& attempt) {
  const v1::Environment& environment = attempt.environment();
  const bool collective = Communicates(OperatorName(skipped.op()).space);
  const GapKind unjudged =
      collective ? Completeness::KIND_UNPROVED_COLLECTIVE : Completeness::KIND_NOT_REPLAYED;
  switch (skipped.verdict().skip()) {
    case v1::SKIP_FILTERED:
    case v1::SKIP_SIDE_EFFECTS:
    case v1::SKIP_RANDOM:
    case v1::SKIP_UNINITIALISED:
    case v1::SKIP_NO_VALUES:
    case v1::SKIP_RAISED:
    case v1::SKIP_BY_DESIGN:
      return Completeness::KIND_UNSPECIFIED;
    case v1::SKIP_OPAQUE:
      return Completeness::KIND_UNSEEN_KERNEL;
    case v1::SKIP_UNKNOWN_OPERATOR:
      return Completeness::KIND_UNKNOWN_OPERATOR;
    case v1::SKIP_DAMAGED:
      return Completeness::KIND_DAMAGED_DATA;
    case v1::SKIP_NO_DATA: {
      // A collective needs the parts of all its ranks, which a budget or a choice of ranks omits.
      const bool wants_bytes = environment.task().empty() || environment.task() == "tensor";
      const bool wants_parts = !attempt.has_coverage() && environment.chosen_ranks().empty();
      return wants_bytes && (!collective || wants_parts) ? unjudged
                                                         : Completeness::KIND_UNSPECIFIED;
    }
    default:
      return unjudged;
  }
}

void SkipTally::Add(const v1::Result& skipped, const v1::Attempt& attempt, uint64_t calls) {
  Skipped group;
  group.set_skip(skipped.verdict().skip());
  group.set_gap(GapOfSkip(skipped, attempt));
  group.set_calls(calls);
  group.add_ops(skipped.op());
  group.set_reason(skipped.verdict().reason());
  Add(group);
}

void SkipTally::Add(const Skipped& group) {
  const auto [known, first] = groups_.try_emplace({group.skip(), group.gap()}, group);
  if (first) return;
  Skipped& sum = known->second;
  sum.set_calls(sum.calls() + group.calls());
  std::set<std::string> ops(sum.ops().begin(), sum.ops().end());
  if (!ops.empty() && !group.ops().empty() && group.ops(0) < *ops.begin()) {
    sum.set_reason(group.reason());
  }
  ops.insert(group.ops().begin(), group.ops().end());
  // One more than are named, which shows that there are others.
  while (ops.size() > kNamedOperators + 1) ops.erase(std::prev(ops.end()));
  sum.mutable_ops()->Assign(ops.begin(), ops.end());
}

void SkipTally::CopyTo(v1::GetSummaryResponse& summary) const {
  for (const auto& [key, group] : groups_) *summary.add_skipped() = group;
}

void AddSkipGaps(const v1::GetSummaryResponse& summary, Completeness& out) {
  for (const Skipped& group : summary.skipped()) {
    const std::string calls = CallsText(group);
    switch (group.gap()) {
      case Completeness::KIND_UNSPECIFIED:
        break;
      case Completeness::KIND_UNKNOWN_OPERATOR:
        AddGap(out, group.gap(), "there is no reference for " + calls,
               "Give each such operator one with @probe.reference, under exactly that name; a "
               "server loads it with --load-library.");
        break;
      case Completeness::KIND_UNSEEN_KERNEL:
        AddGap(
            out, group.gap(), "probe cannot see all that is computed in " + calls,
            "Give a Triton kernel or a custom function a reference with @probe.reference. The job "
            "can also check an opaque function's backward itself: use `probe check --rerun`, "
            "\"rerun\": true in the config, or check_operators(rerun=True).",
            group.reason());
        break;
      case Completeness::KIND_DAMAGED_DATA:
        AddGap(out, group.gap(), "stored tensors are damaged in " + calls,
               "Run `probe check-store`, and then the job again.");
        break;
      case Completeness::KIND_UNPROVED_COLLECTIVE:
        AddGap(out, group.gap(), calls + " could not be proved right",
               "Capture whole steps of every rank with the task \"tensor\".", group.reason());
        break;
      default:
        AddGap(out, group.gap(), calls + " could not be replayed",
               "`probe results --verdict skip` gives each cause; remove it, or give the operator a "
               "reference of your own.",
               group.reason());
    }
  }
}

void AddUnmatchedLists(const v1::GetSummaryResponse::Lists& unmatched, Completeness& out) {
  std::vector<std::string> entries;
  for (const std::string& entry : unmatched.white_list()) {
    entries.push_back(absl::StrCat("\"", entry, "\" in white_list"));
  }
  AddUnmatchedFilters(entries, out);
  for (const std::string& entry : unmatched.black_list()) {
    out.add_notes(absl::StrCat("Nothing matches \"", entry, "\" in black_list."));
  }
}

std::string SkipsText(const v1::GetSummaryResponse& summary) {
  std::vector<std::pair<std::string_view, uint64_t>> parts;
  for (const Skipped& group : summary.skipped()) {
    const std::string_view phrase = SkipPhrase(group.skip());
    auto part = std::ranges::find(parts, phrase, &decltype(parts)::value_type::first);
    if (part == parts.end()) part = parts.insert(part, {phrase, 0});
    part->second += group.calls();
  }
  return absl::StrJoin(parts, "; ", [](std::string* out, const auto& part) {
    absl::StrAppend(out, WithCommas(part.second), " ", part.first);
  });
}

uint64_t CheckedCalls(const v1::Counts& counts) {
  return counts.failed() + counts.warned() + counts.passed();
}

uint64_t StoredCalls(const v1::Counts& counts) {
  return CheckedCalls(counts) + counts.skipped() + counts.pending();
}

std::optional<double> JudgedShare(const v1::Counts& counts) {
  const double all = counts.judged_arithmetic() + counts.skipped_arithmetic();
  if (all == 0 || counts.pending() > 0) return std::nullopt;
  return counts.judged_arithmetic() / all;
}

std::string JudgedText(const v1::Counts& counts) {
  const std::optional<double> share = JudgedShare(counts);
  if (!share || !AnyValueChecked(counts)) return "";
  // Rounded down, so that 100% means all.
  return absl::StrCat(std::floor(*share * 1000) / 10, "% of the arithmetic of the stored calls");
}

bool AnyValueChecked(const v1::Counts& counts) { return CheckedCalls(counts) > counts.views(); }

Completeness CompletenessOf(const v1::GetSummaryResponse& summary, const v1::Filter& filter) {
  Completeness out = CaptureGaps(summary.attempts(), filter);
  AddSkipGaps(summary, out);
  AddPending(summary, out);
  if (summary.damaged_chunks() > 0) {
    AddGap(out, Completeness::KIND_DAMAGED_DATA,
           absl::StrCat("the store has ", Counted(summary.damaged_chunks(), "damaged chunk"),
                        " of this job's tensors"),
           "Calls that need those chunks keep their verdicts and cannot be rechecked. Run `probe "
           "check-store`, and then restore a backup, or send the same tensors again.");
  }
  AddUnmatchedLists(summary.unmatched_lists(), out);
  if (!ChecksOverflow(summary.attempts())) {
    // If no call is left, one gap says so and names those entries.
    if (StoredCalls(summary.counts()) > 0) {
      AddUnmatchedFilters({summary.unmatched_filters().begin(), summary.unmatched_filters().end()},
                          out);
    }
    if (!AnyValueChecked(summary.counts())) AddNothingChecked(summary, filter, out);
  }
  if (HasSeveralRanks(summary) && !summary.replicas_compared() && summary.uncompared_steps() == 0) {
    out.add_notes(kNoReplicaCompared);
  }
  return out;
}

}  // namespace probe
