#include "comparator/judge/formulas/formulas.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/record/record.h"

namespace probe {
namespace {

struct Tables {
  Tables() {
    AddActivationFormulas(aten);
    AddAttentionFormulas(aten);
    AddFsdpFormulas(fsdp);
    AddNormalisationFormulas(aten);
    AddOptimizerFormulas(aten, npu);
    AddPrimitiveFormulas(prims);
    AddScalarFormulas(python);
    AddProductFormulas(aten, npu);
    AddNpuFormulas(npu);
    AddNpuAttentionFormulas(npu);
  }
  FormulaTable aten;
  FormulaTable fsdp;
  FormulaTable npu;
  FormulaTable prims;
  FormulaTable python;
};

std::optional<Kernel> Find(const FormulaTable& table, std::string_view name) {
  const auto found = table.find(name);
  return found == table.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

std::optional<Kernel> FindFormula(std::string_view name) {
  static const auto* const tables = new Tables;
  const OperatorName op(name);
  std::string_view base = op.base;
  if (op.space == "npu" || (op.space.empty() && absl::ConsumePrefix(&base, "NPU."))) {
    return Find(tables->npu, base);
  }
  if (op.space == "fsdp") return Find(tables->fsdp, base);
  if (op.space == "prims") return Find(tables->prims, base);
  if (op.space == "python") return Find(tables->python, base);
  if (op.space != "aten") return std::nullopt;
  if (op.overload == "out" || op.overload == "grad_input") {
    return Find(tables->aten, absl::StrCat(base, ".out"));
  }
  // ATen's other overloads take scales and the like that the formulas do not know.
  const bool plain = op.overload.empty() || op.overload == "tensor_lr" || op.overload == "no_stats";
  return plain ? Find(tables->aten, base) : std::nullopt;
}

void AddWithOutForm(FormulaTable& aten, const std::string& name,
                    at::Tensor (*formula)(const Arguments&)) {
  aten[name] = [formula](const Arguments& a) -> Results { return {formula(a)}; };
  aten[name + ".out"] = [formula](const Arguments& a) -> Results {
    const at::Tensor result = formula(a);
    return {a.Any({"out", "grad_input"}).tensor().resize_(result.sizes()).copy_(result)};
  };
}

}  // namespace probe
