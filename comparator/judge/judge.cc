#include "comparator/judge/judge.h"

#include <c10/core/GradMode.h>

#include "absl/strings/str_cat.h"
#include "common/record/record.h"
#include "common/record/verdict.h"
#include "comparator/judge/call_parts.h"
#include "comparator/judge/call_verdict.h"
#include "comparator/judge/memory_checks.h"
#include "comparator/judge/program/region.h"
#include "comparator/rules/policy.h"
#include "comparator/rules/remarks.h"

namespace probe {
namespace {

// As Worst does for outputs.
bool Outweighs(const v1::Verdict& a, const v1::Verdict& b) {
  if (a.outcome() != b.outcome()) return IsWorse(a.outcome(), b.outcome());
  return IsFinding(a.outcome()) && a.known_inaccuracy().empty() && !b.known_inaccuracy().empty();
}

Judgement JudgeParts(const v1::Call& call, const std::vector<CallPart>& parts,
                     const ContentReader& read, const JudgeOptions& options,
                     const v1::Policy::Rule& rule) {
  const WrittenMemory written(call, SlotsOf(call, 0));
  JudgeOptions unexplained = options;
  unexplained.explain = nullptr;
  Judgement whole;
  v1::Verdict all;
  absl::Status error_data;
  const CallPart* worst = nullptr;
  for (const CallPart& part : parts) {
    Judgement judgement = JudgePart(part.call, part.first_item, &written, read, unexplained, rule);
    all.mutable_outputs()->MergeFrom(judgement.verdict.outputs());
    all.set_score(std::max(all.score(), judgement.verdict.score()));
    error_data.Update(judgement.error_data);
    if (worst != nullptr && !Outweighs(judgement.verdict, whole.verdict)) continue;
    worst = &part;
    whole = std::move(judgement);
  }
  whole.verdict.mutable_outputs()->Swap(all.mutable_outputs());
  whole.verdict.set_score(all.score());
  whole.error_data = error_data;
  if (options.explain) {
    // Which part to explain is known only now, and keeping them all would undo the cutting.
    JudgeOptions unsaved = options;
    unsaved.error_data_prefix.clear();
    whole.expectation =
        JudgePart(worst->call, worst->first_item, &written, read, unsaved, rule).expectation;
  }
  return whole;
}

}  // namespace

Judgement Judge(const v1::Call& call, const ContentReader& read, const JudgeOptions& options) {
  const c10::NoGradGuard no_grad;
  Judgement judgement;
  const std::optional<v1::Verdict> skip = SkipOnError([&] {
    if (call.parts().empty()) RequireReplayable(call);
    const v1::Policy::Rule rule = RuleFor(options.policy, call);
    if (!call.parts().empty()) {
      judgement = JudgeRegion(call, read, options, rule);
    } else if (call.kind() != v1::Call::KIND_API && options.joining == nullptr &&
               OperatorIsView(call.op().name().text())) {
      judgement.verdict = JudgeView(call);
      ApplyAcceptance(rule, judgement.verdict);
    } else if (const std::vector<CallPart> parts = SplitLargeCall(call); !parts.empty()) {
      judgement = JudgeParts(call, parts, read, options, rule);
    } else {
      judgement = JudgePart(call, 0, nullptr, read, options, rule);
    }
  });
  if (skip) judgement = {*skip};
  // A region passes masks on, and its program has not been followed from input to output.
  if (!judgement.finite_where_written && call.parts().empty())
    AttributeOverflow(call, judgement.verdict);
  if (options.explain) return judgement;
  ReportAlteration(call, options.policy, judgement.verdict);
  if (call.has_recomputation()) {
    ReportRecomputation(call, IsRandom(call), options.policy, judgement.verdict);
  }
  return judgement;
}

}  // namespace probe
