#include "comparator/judge/program/recomputed.h"

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/record/verdict.h"
#include "comparator/rules/policy.h"
#include "comparator/rules/remarks.h"

namespace probe {
namespace {

// Without gradients torch may have run other kernels, through a whole block and in 16 bits. Smaller
// differences are for the recomputed operators' own verdicts.
constexpr double kOtherOutput = 0.05;

// The recomputation's outputs are only those that have gradients, so it could be any of them.
double DistanceToNearest(const Recording& recording, const v1::Part& part,
                         const at::Tensor& again) {
  const auto norm = [](const at::Tensor& x) { return x.nan_to_num(0, 0, 0).norm().item<double>(); };
  double least = INFINITY;
  for (const v1::Argument& output : part.arguments()) {
    if (!output.value().has_tensor()) continue;
    const at::Tensor before = Numbers(recording.Take(output.value().tensor()));
    if (before.sizes() != again.sizes()) continue;
    const double difference = norm(before - again);
    least = std::min(least, difference == 0 ? 0 : difference / std::max(norm(before), norm(again)));
  }
  return least;
}

}  // namespace

v1::Verdict JudgeRecomputed(const Recording& recording, const v1::Part& part,
                            const v1::Policy::Rule& rule) {
  double distance = 0;
  for (const v1::Argument& output : part.results()) {
    if (!output.value().has_tensor()) continue;
    const at::Tensor again = Numbers(recording.Take(output.value().tensor()));
    distance = std::max(distance, DistanceToNearest(recording, part, again));
  }
  v1::Verdict verdict;
  verdict.set_score(distance / kOtherOutput);
  verdict.set_outcome(OutcomeFor(verdict.score(), rule));
  verdict.set_reference("the outputs of its forward pass");
  verdict.set_reason(
      absl::StrCat("its recomputed outputs differ from those of the forward pass by ",
                   Brief(distance), " of their size"));
  if (IsFinding(verdict.outcome())) {
    verdict.set_cause(v1::CAUSE_RECOMPUTED_FROM_OTHER_INPUTS);
    verdict.set_cause_detail(kRecomputedFromOtherInputs);
  }
  ApplyAcceptance(rule, verdict);
  return verdict;
}

}  // namespace probe
