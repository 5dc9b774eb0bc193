#include "common/record/across_ranks.h"

#include <algorithm>

#include "common/record/verdict.h"

namespace probe {
namespace {

constexpr v1::Skip kSkipOfNotJoined = v1::SKIP_SIDE_EFFECTS;

const v1::Value& ParameterNamed(const v1::Call& call, std::string_view name) {
  for (const v1::Argument& parameter : call.parameters()) {
    if (parameter.name().text() == name) return parameter.value();
  }
  return v1::Value::default_instance();
}

}  // namespace

// A tensor that reaches a kernel is of no subclass, and so has no type.
bool IsDTensorCall(const v1::Call& record) {
  return record.kind() == v1::Call::KIND_OPERATOR && !record.parameters().empty() &&
         std::ranges::any_of(record.tensors(), &v1::Tensor::has_type);
}

bool IsReplicaSample(const v1::Call& record) {
  return record.kind() == v1::Call::KIND_API && record.op().name().text() == "Replicas.sample";
}

std::vector<SampledWeight> SampledWeights(const v1::Call& record) {
  constexpr int kLists = 4;
  std::vector<SampledWeight> weights;
  if (!IsReplicaSample(record) || record.arguments_size() != kLists) return weights;
  const auto list = [&](int which) -> auto& {
    return record.arguments(which).value().list().items();
  };
  const int count = std::min({list(0).size(), list(1).size(), list(2).size(), list(3).size()});
  for (int i = 0; i < count; ++i) {
    if (!list(3)[i].has_tensor()) continue;
    weights.push_back({list(0)[i].integer(), list(1)[i].text().text(), list(2)[i].text().text(),
                       list(3)[i].tensor()});
  }
  return weights;
}

uint64_t LastSequenceInside(const v1::Call& dtensor_call) {
  return std::max<int64_t>(ParameterNamed(dtensor_call, "last_inside").integer(), 0);
}

std::string_view WhyNotPlain(const v1::Call& dtensor_call) {
  return ParameterNamed(dtensor_call, "not_plain").text().text();
}

v1::Verdict NotJoined(std::string_view reason) { return Skipped(kSkipOfNotJoined, reason); }

bool IsNotJoined(const v1::Verdict& verdict) { return verdict.skip() == kSkipOfNotJoined; }

}  // namespace probe
