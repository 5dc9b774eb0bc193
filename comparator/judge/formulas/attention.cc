// The kernels behind scaled_dot_product_attention, on every backend.

#include <ATen/ATen.h>

#include "comparator/judge/formulas/attention_math.h"
#include "comparator/judge/formulas/formulas.h"

namespace probe {
namespace {

struct Backend {
  const char* name;
  // The causal mask ends at the last key, instead of starting at the first.
  bool causal_from_end;
  // Its logsumexp has a defined shape and value; others pad it, or leave it out.
  bool checks_logsumexp;
};

AttentionInputs InputsOf(const Arguments& a, const Backend& backend) {
  AttentionInputs inputs{a["query"].tensor(), a["key"].tensor(), a["value"].tensor(),
                         a.Any({"attn_mask", "attn_bias"}).tensor()};
  inputs.scale = a["scale"].real(1 / std::sqrt(inputs.query.size(-1)));
  if (inputs.bias.defined() && inputs.bias.scalar_type() == at::kBool) {
    inputs.bias = at::where(inputs.bias, 0.0, -INFINITY);
  }
  if (a["is_causal"].flag()) {
    const int64_t queries = inputs.query.size(2), keys = inputs.key.size(2);
    const at::Tensor future =
        OutsideBand(queries, keys, queries, backend.causal_from_end ? keys - queries : 0);
    inputs.bias = at::where(future, -INFINITY,
                            inputs.bias.defined() ? inputs.bias : at::zeros({}, at::kDouble));
  }
  return inputs;
}

}  // namespace

void AddAttentionFormulas(FormulaTable& aten) {
  for (const Backend& backend :
       {Backend{"_scaled_dot_product_flash_attention_for_cpu", false, true},
        Backend{"_scaled_dot_product_flash_attention", true, false},
        Backend{"_scaled_dot_product_efficient_attention", false, false},
        Backend{"_scaled_dot_product_cudnn_attention", false, false},
        Backend{"_scaled_dot_product_fused_attention_overrideable", false, false}}) {
    aten[backend.name] = [backend](const Arguments& a) -> Results {
      const AttentionOutputs result = Attend(InputsOf(a, backend));
      if (!backend.checks_logsumexp) return {result.output};
      return {result.output, result.max + result.sum.log()};
    };
    aten[std::string(backend.name) + "_backward"] = [backend](const Arguments& a) -> Results {
      const AttentionInputs inputs = InputsOf(a, backend);
      const at::Tensor logsumexp =
          a["logsumexp"].tensor().flatten(2).slice(2, 0, inputs.query.size(2));
      const AttentionGradients result =
          AttendBackward(inputs, a.At(0).tensor(), a["out"].tensor(), logsumexp);
      return {result.query, result.key, result.value};
    };
  }
}

}  // namespace probe
