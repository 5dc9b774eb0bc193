#include "comparator/formulas/formulas.h"

#include "absl/strings/strip.h"
#include "common/record.h"

namespace probe {
namespace {

struct Tables {
  Tables() {
    AddAttentionFormulas(aten);
    AddNormalisationFormulas(aten);
    AddOptimizerFormulas(aten, npu);
    AddProductFormulas(aten, npu);
    AddNpuFormulas(npu);
    AddNpuAttentionFormulas(npu);
  }
  FormulaTable aten;
  FormulaTable npu;
};

}  // namespace

std::optional<Kernel> FindFormula(std::string_view name) {
  static const auto* const tables = new Tables;
  const OperatorName op(name);
  std::string_view base = op.base;
  const bool npu = op.space == "npu" || (op.space.empty() && absl::ConsumePrefix(&base, "NPU."));
  // ATen's other overloads write to `out` arguments, or take scales that the formulas do not know.
  const bool aten = op.space == "aten" && (op.overload.empty() || op.overload == "tensor_lr" ||
                                           op.overload == "no_stats");
  if (!npu && !aten) return std::nullopt;
  const FormulaTable& table = npu ? tables->npu : tables->aten;
  const auto found = table.find(base);
  return found == table.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace probe
