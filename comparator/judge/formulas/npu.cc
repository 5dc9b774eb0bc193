// Ascend's fused activations, normalisations and rearrangements. Their arguments are taken by
// position, because their names differ between releases of torch_npu.

#include <ATen/ATen.h>

#include "comparator/judge/formulas/formulas.h"
#include "comparator/judge/formulas/normalisation.h"

namespace probe {
namespace {

constexpr double kFastGeluSlope = 1.702;
constexpr double kMaskedScore = -10000;

// An optional argument, which the caller of an API may also have given by keyword.
Argument Optional(const Arguments& a, size_t position,
                  std::initializer_list<std::string_view> names) {
  if (a.Any(names).present()) return a.Any(names);
  const bool by_other_keyword =
      position < a.names.size() && a.names.front().empty() && !a.names[position].empty();
  return by_other_keyword ? Argument({}) : a.At(position);
}

at::Tensor Silu(const at::Tensor& x) { return x * x.sigmoid(); }

at::Tensor SiluSlope(const at::Tensor& x) { return x.sigmoid() * (1 + x * (-x).sigmoid()); }

// [x1, x2] becomes [-x2, x1].
at::Tensor QuarterTurn(const at::Tensor& x) {
  const std::vector<at::Tensor> halves = x.chunk(2, -1);
  return at::cat({-halves.at(1), halves[0]}, -1);
}

// The mask of npu_scaled_masked_softmax, at `position`; its scale and fixed_triu_mask follow it.
at::Tensor SoftmaxMask(const Arguments& a, size_t position) {
  const at::Tensor x = a.At(0).tensor();
  if (!Optional(a, position + 2, {"fixed_triu_mask"}).flag()) return a.At(position).tensor() != 0;
  return at::ones({x.size(-2), x.size(-1)}, at::kBool).triu(1);
}

Results ConfusionTransposeBackward(const Arguments& a) {
  const at::Tensor grad = a.At(0).tensor();
  const std::vector<int64_t> order = a.At(1).integers(), shape = a.At(2).integers();
  std::vector<int64_t> inverse(order.size()), permuted;
  for (size_t i = 0; i < order.size(); ++i) inverse.at(order[i]) = static_cast<int64_t>(i);
  if (a.At(3).flag()) return {grad.permute(inverse).reshape(shape)};
  permuted.reserve(order.size());
  for (const int64_t d : order) permuted.push_back(shape.at(d));
  return {grad.reshape(permuted).permute(inverse)};
}

Results GatingTopK(const Arguments& a) {
  const at::Tensor x = a.At(0).tensor();
  const int64_t k = Optional(a, 2, {"k"}).integer(1), rows = x.numel() / x.size(-1);
  const auto [sorted, order] = Softmax(x, -1).sort(/*stable=*/true, -1, /*descending=*/true);
  at::Tensor experts = order.slice(-1, 0, k).to(at::kInt);
  if (const Argument finished = Optional(a, 1, {"finished", "finished_optional"});
      finished.present()) {
    experts = experts.masked_fill((finished.tensor() != 0).unsqueeze(-1), x.size(-1));
  }
  return {sorted.slice(-1, 0, k), experts,
          at::arange(rows * k, at::kInt).view({k, rows}).t().reshape(experts.sizes())};
}

void AddActivations(FormulaTable& npu) {
  npu["npu_fast_gelu"] = npu["fast_gelu"] = [](const Arguments& a) -> Results {
    return {Silu(a.At(0).tensor() * kFastGeluSlope) / kFastGeluSlope};
  };
  npu["npu_fast_gelu_backward"] = npu["fast_gelu_backward"] = [](const Arguments& a) -> Results {
    return {a.At(0).tensor() * SiluSlope(a.At(1).tensor() * kFastGeluSlope)};
  };
  npu["npu_mish"] = [](const Arguments& a) -> Results {
    const at::Tensor x = a.At(0).tensor();
    return {x * x.exp().log1p().tanh()};
  };
  npu["npu_swiglu"] = [](const Arguments& a) -> Results {
    const std::vector<at::Tensor> halves =
        a.At(0).tensor().chunk(2, Optional(a, 1, {"dim"}).integer(-1));
    return {Silu(halves[0]) * halves.at(1)};
  };
  npu["npu_swiglu_backward"] = [](const Arguments& a) -> Results {
    const int64_t dim = Optional(a, 2, {"dim"}).integer(-1);
    const at::Tensor grad = a.At(0).tensor();
    const std::vector<at::Tensor> halves = a.At(1).tensor().chunk(2, dim);
    return {at::cat({grad * halves.at(1) * SiluSlope(halves[0]), grad * Silu(halves[0])}, dim)};
  };
}

void AddNormalisations(FormulaTable& npu) {
  npu["npu_layer_norm_eval"] = [](const Arguments& a) -> Results {
    return {LayerNorm(a.At(0).tensor(), std::ssize(a.At(1).integers()),
                      Optional(a, 2, {"weight"}).tensor(), Optional(a, 3, {"bias"}).tensor(),
                      Optional(a, 4, {"eps"}).real(1e-5))[0]};
  };
  npu["npu_rms_norm"] = [](const Arguments& a) {
    const at::Tensor gamma = a.At(1).tensor();
    return RmsNorm(a.At(0).tensor(), gamma.dim(), gamma, Optional(a, 2, {"epsilon"}).real(1e-5));
  };
  npu["npu_rms_norm_backward"] = [](const Arguments& a) {
    const at::Tensor gamma = a.At(2).tensor();
    return RmsNormBackward(a.At(0).tensor(), a.At(1).tensor(), gamma.dim(), a.At(3).tensor(),
                           gamma);
  };
  npu["npu_group_norm_silu"] = [](const Arguments& a) {
    Results results =
        GroupNorm(a.At(0).tensor(), Optional(a, 3, {"group"}).integer(), a.At(1).tensor(),
                  a.At(2).tensor(), Optional(a, 4, {"eps"}).real(1e-5));
    results[0] = Silu(results[0].toTensor());
    return results;
  };
  npu["npu_scaled_masked_softmax"] = [](const Arguments& a) -> Results {
    const at::Tensor scores = a.At(0).tensor() * Optional(a, 2, {"scale"}).real(1);
    return {Softmax(scores.masked_fill(SoftmaxMask(a, 1), kMaskedScore), -1)};
  };
  npu["npu_scaled_masked_softmax_backward"] = [](const Arguments& a) -> Results {
    const at::Tensor grad = a.At(0).tensor(), y = a.At(1).tensor();
    return {
        (y * (grad - (grad * y).sum(-1, true)) * a.At(3).real()).masked_fill(SoftmaxMask(a, 2), 0)};
  };
}

void AddRearrangements(FormulaTable& npu) {
  npu["npu_confusion_transpose"] = [](const Arguments& a) -> Results {
    const at::Tensor x = a.At(0).tensor();
    const std::vector<int64_t> order = a.At(1).integers(), shape = a.At(2).integers();
    return {a.At(3).flag() ? x.permute(order).reshape(shape) : x.reshape(shape).permute(order)};
  };
  npu["npu_confusion_transpose_backward"] = ConfusionTransposeBackward;
  npu["npu_rotary_mul"] = [](const Arguments& a) -> Results {
    TORCH_CHECK(!a["rotary_mode"].present() || a["rotary_mode"].text() == "half",
                "this rotary_mode has no reference");
    const at::Tensor x = a.At(0).tensor();
    return {a.At(1).tensor() * x + a.At(2).tensor() * QuarterTurn(x)};
  };
  npu["npu_rotary_mul_backward"] = [](const Arguments& a) -> Results {
    TORCH_CHECK(!a["rotary_mode"].present() || a["rotary_mode"].text() == "half",
                "this rotary_mode has no reference");
    const at::Tensor grad = a.At(0).tensor(), x = a.At(1).tensor();
    const at::Tensor cosine = a.At(2).tensor(), sine = a.At(3).tensor();
    return {grad * cosine - QuarterTurn(grad * sine), (grad * x).sum_to_size(cosine.sizes()),
            (grad * QuarterTurn(x)).sum_to_size(sine.sizes())};
  };
  npu["npu_sort_v2"] = [](const Arguments& a) -> Results {
    const at::Tensor sorted = std::get<0>(a.At(0).tensor().sort(
        Optional(a, 1, {"dim"}).integer(-1), Optional(a, 2, {"descending"}).flag()));
    return {a["out"].present() ? a["out"].tensor().resize_as_(sorted).copy_(sorted) : sorted};
  };
  npu["npu_moe_gating_top_k_softmax"] = GatingTopK;
}

}  // namespace

void AddNpuFormulas(FormulaTable& npu) {
  AddActivations(npu);
  AddNormalisations(npu);
  AddRearrangements(npu);
}

}  // namespace probe
