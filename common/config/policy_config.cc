#include "common/config/policy_config.h"

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/record/dtype.h"

namespace probe {
namespace {

v1::Policy::Rule ReadRule(ConfigObject& config) {
  v1::Policy::Rule rule;
  rule.set_op(config.String("op"));
  if (absl::StripAsciiWhitespace(rule.op()) != rule.op()) {
    config.Reject("op", "begins or ends with a space, so it would match no operator");
  }
  if (const std::string name = config.String("dtype"); !name.empty()) {
    const auto dtype = DTypeNamed(absl::StripPrefix(name, "torch."));
    if (!dtype) config.Reject("dtype", "must name a dtype, such as \"bfloat16\"");
    rule.set_dtype(dtype.value_or(v1::DTYPE_UNSPECIFIED));
  }
  if (const auto value = config.Number("warn_above")) rule.set_warn_above(*value);
  if (const auto value = config.Number("fail_above")) rule.set_fail_above(*value);
  if (const auto value = config.Number("atol")) rule.set_atol(*value);
  if (const auto value = config.Number("rtol")) rule.set_rtol(*value);
  rule.set_accept(config.String("accept"));
  if (const std::string word = config.String("accept_cause"); !word.empty()) {
    const auto cause = FromWord<v1::Cause>(word);
    if (!cause) config.Reject("accept_cause", "must be one of " + AllWords<v1::Cause>());
    if (rule.accept().empty()) config.Reject("accept_cause", "needs \"accept\", with a reason");
    rule.set_accept_cause(cause.value_or(v1::CAUSE_UNSPECIFIED));
  }
  if (const std::string word = config.String("standard"); !word.empty()) {
    const auto standard = StandardNamed(word);
    if (!standard) config.Reject("standard", "must be one of " + StandardWords());
    rule.set_standard(standard.value_or(v1::STANDARD_UNSPECIFIED));
  }
  return rule;
}

}  // namespace

v1::Policy ReadPolicy(ConfigObject& top) {
  v1::Policy policy;
  for (ConfigObject& rule : top.Objects("verdicts")) *policy.add_rules() = ReadRule(rule);
  return policy;
}

std::optional<v1::Standard> StandardNamed(const std::string& word) {
  return word == "probe" ? v1::STANDARD_UNSPECIFIED : FromWord<v1::Standard>(word);
}

std::string StandardWords() { return "probe, " + AllWords<v1::Standard>(); }

}  // namespace probe
