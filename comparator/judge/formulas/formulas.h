// Second implementations of fused operators, from their definitions and plain operators alone, so
// that a fault in a fused kernel is not in its reference too. They are given float64.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "comparator/judge/formulas/arguments.h"

namespace probe {

// For an operator ("aten::native_layer_norm", "npu::npu_swiglu") or an API ("NPU.npu_swiglu").
std::optional<Kernel> FindFormula(std::string_view name);

// By name, with neither namespace nor overload, except that "gelu.out" stands for each overload of
// gelu that writes its result to its last argument.
using FormulaTable = absl::flat_hash_map<std::string, Kernel>;

// Adds the formula of an operator that has one result, and that of its ".out" form.
void AddWithOutForm(FormulaTable& aten, const std::string& name,
                    at::Tensor (*formula)(const Arguments&));

void AddActivationFormulas(FormulaTable& aten);
void AddAttentionFormulas(FormulaTable& aten);
void AddFsdpFormulas(FormulaTable& fsdp);
void AddNormalisationFormulas(FormulaTable& aten);
void AddOptimizerFormulas(FormulaTable& aten, FormulaTable& npu);
void AddPrimitiveFormulas(FormulaTable& prims);
void AddScalarFormulas(FormulaTable& python);
void AddProductFormulas(FormulaTable& aten, FormulaTable& npu);
void AddNpuFormulas(FormulaTable& npu);
void AddNpuAttentionFormulas(FormulaTable& npu);

// None for an undefined tensor.
inline c10::IValue OrNone(const at::Tensor& tensor) {
  return tensor.defined() ? c10::IValue(tensor) : c10::IValue();
}

}  // namespace probe
