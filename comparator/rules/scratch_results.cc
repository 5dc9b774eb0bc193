#include "comparator/rules/scratch_results.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/operators/operator_facts.h"
#include "common/record/record.h"

namespace probe {

bool IsScratchResult(const v1::Call& call, int result) {
  const auto argument = [&](std::string_view name) -> const v1::Value& {
    for (const v1::Argument& given : call.arguments()) {
      if (given.name().text() == name) return given.value();
    }
    return v1::Value::default_instance();
  };
  for (const char* name : {"output_mask", "grad_input_mask"}) {
    const v1::Value& mask = argument(name);
    if (result < mask.list().items_size()) {
      return !mask.list().items(result).boolean();
    }
  }
  const OperatorName name(call.op().name().text());
  if (name.space != "aten") return false;
  const OperatorFacts facts(name.base);
  if (facts.Has(Fact::kOneResult)) return result > 0;
  if (facts.Has(Fact::kTwoResults)) return result > 1;
  if (facts.Has(Fact::kThreeResults)) return result > 2;
  const std::string_view stem = facts.stem();
  if (IsOneOf(stem, {"nll_loss_forward", "nll_loss2d_forward"})) {
    const v1::Value& reduction = argument("reduction");
    return result == 1 && reduction.has_integer() && reduction.integer() == 0;
  }
  // Singular vectors and eigenvectors are fixed only up to sign, or a rotation.
  if (stem == "linalg_svd") return result != 1;
  return IsOneOf(stem, {"linalg_eigh", "linalg_eig"}) && result == 1;
}

bool IsScratchArgument(const v1::Call& call, uint32_t tensor) {
  return call.tensors(static_cast<int>(tensor)).dtype() == v1::DTYPE_UINT8 &&
         std::ranges::any_of(call.arguments(), [&](const v1::Argument& argument) {
           const std::string& name = argument.name().text();
           return argument.value().has_tensor() && argument.value().tensor() == tensor &&
                  (absl::StrContains(name, "workspace") ||
                   IsOneOf(name, {"reserve", "reserveSpace", "reservedSpace", "dropout_state"}));
         });
}

}  // namespace probe
