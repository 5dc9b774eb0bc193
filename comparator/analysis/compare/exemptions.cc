#include "comparator/analysis/compare/exemptions.h"

#include "absl/strings/match.h"
#include "common/operators/operator_facts.h"
#include "common/operators/value_roles.h"
#include "common/record/record.h"
#include "common/record/value_text.h"
#include "comparator/analysis/compare/records.h"
#include "comparator/rules/scratch_results.h"

namespace probe::compare {
namespace {

std::string_view OpOf(const Leaf& leaf) { return leaf.call->op().name().text(); }

// The names of modules and of saved values are the job's own.
bool IsTorchs(const v1::Call& call) {
  return !call.gradient() && (IsOperator(call) || call.kind() == v1::Call::KIND_FUNCTION);
}

}  // namespace

bool Communicates(const v1::Call& call) {
  const std::string& op = call.op().name().text();
  return call.has_collective() || probe::Communicates(OperatorName(op).space) ||
         (IsTorchs(call) && (op.starts_with("Distributed.") || op.starts_with("C10d.")));
}

bool IsUnread(const Leaf& input) {
  if (!IsTorchs(*input.call) || input.tensor < 0) return false;
  const bool imitated = input.position == 1 && HasFact(OpOf(input), Fact::kImitatesSecond);
  return imitated || !ReadsArgument(ValueRoleOf(OpOf(input)), input.position, input.name);
}

bool MayBeUnfilledBuffer(const Leaf& input) {
  return IsTorchs(*input.call) && input.position == 0 && HasFact(OpOf(input), Fact::kTakesUnfilled);
}

bool MayBeReceiveBuffer(const Leaf& input) {
  return Communicates(*input.call) && !HasFact(OpOf(input), Fact::kReadsEveryBuffer);
}

bool IsUnspecified(const Leaf& output) {
  const v1::Call& call = *output.call;
  if (!IsTorchs(call)) return false;
  if (ValueRoleOf(OpOf(output)) == ValueRole::kAllocates) return true;
  if (!IsOperator(call) || output.position < 0 || call.results_size() < 2) return false;
  if (IsScratchResult(call, output.position)) return true;
  // Fused kernels also return the state of their generator, and workspaces of bytes.
  const bool attention = HasFact(OpOf(output), Fact::kAttention) && !call.has_node();
  return (attention && output.position > 1) || (output.position > 1 && output.tensor >= 0 &&
                                                output.AsTensor().dtype() == v1::DTYPE_UINT8);
}

bool IsPlacement(const Leaf& leaf) {
  if (leaf.value == nullptr) return false;
  const v1::Value& value = *leaf.value;
  if (value.has_dtype() || value.has_device() || value.has_layout() || value.has_memory_format() ||
      IsOneOf(leaf.name,
              {"device", "dtype", "non_blocking", "pin_memory", "half_to_float", "group_name"})) {
    return true;
  }
  return IsTorchs(*leaf.call) && HasFact(OpOf(leaf), Fact::kPlaces);
}

bool MayShowAnothersGradient(const v1::Call& call) {
  return call.gradient() && call.kind() == v1::Call::KIND_FUNCTION &&
         HasFact(call.op().name().text(), Fact::kMayReturnInput);
}

bool TakesDTensor(const v1::Call& call) {
  bool found = false;
  for (const v1::Argument& argument : call.arguments()) {
    ForEachTensor(argument.value(), [&](uint32_t position) {
      found |= call.tensors(static_cast<int>(position)).type().text() == kDTensor;
    });
  }
  return found;
}

bool IsWeightArgument(const Leaf& input) {
  if (input.role == v1::ComparedRow::ROLE_PARAMETER) return true;
  if (!IsTorchs(*input.call) || input.call->phase() == v1::PHASE_BACKWARD) return false;
  return HasFact(OpOf(input), Fact::kTakesWeights) &&
         (input.name.empty() ? input.position > 0 : IsOneOf(input.name, {"weight", "bias"}));
}

}  // namespace probe::compare
