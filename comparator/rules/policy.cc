#include "comparator/rules/policy.h"

#include "absl/strings/str_cat.h"
#include "common/record/record.h"
#include "common/record/verdict.h"

namespace probe {
namespace {

bool Produces(const v1::Call& call, v1::DType dtype) {
  bool found = false;
  const auto look = [&](uint32_t position) { found |= call.tensors(position).dtype() == dtype; };
  for (const v1::Value& result : call.results()) ForEachTensor(result, look);
  for (const v1::Write& write : call.writes()) look(write.after());
  return found;
}

}  // namespace

v1::Policy::Rule RuleFor(const v1::Policy& policy, const v1::Call& call) {
  v1::Policy::Rule merged;
  for (const v1::Policy::Rule& rule : policy.rules()) {
    if (!rule.op().empty() && !OperatorMatches(rule.op(), call.op().name().text())) continue;
    if (rule.dtype() != v1::DTYPE_UNSPECIFIED && !Produces(call, rule.dtype())) continue;
    if (!rule.accept().empty()) merged.clear_accept_cause();
    merged.MergeFrom(rule);
  }
  if (!merged.has_fail_above()) merged.set_fail_above(1);
  if (!merged.has_warn_above()) merged.set_warn_above(merged.fail_above() / 2);
  return merged;
}

v1::Outcome OutcomeFor(double score, const v1::Policy::Rule& rule) {
  if (!(score <= rule.fail_above())) return v1::OUTCOME_FAIL;
  return score > rule.warn_above() ? v1::OUTCOME_WARN : v1::OUTCOME_PASS;
}

void ApplyAcceptance(const v1::Policy::Rule& rule, v1::Verdict& verdict) {
  if (rule.accept().empty() || !IsFinding(verdict.outcome())) return;
  if (rule.accept_cause() != v1::CAUSE_UNSPECIFIED && rule.accept_cause() != verdict.cause())
    return;
  verdict.set_outcome(v1::OUTCOME_PASS);
  verdict.set_accepted(true);
  verdict.set_reason(absl::StrCat("accepted (", rule.accept(), "): ", verdict.reason()));
}

}  // namespace probe
