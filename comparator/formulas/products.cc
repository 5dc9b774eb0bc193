// Matrix products that have no float64 kernel on the CPU.

#include <ATen/ATen.h>

#include "comparator/formulas/formulas.h"

namespace probe {
namespace {

// A vector counts as a matrix of one row on the left, and of one column on the right.
Results MatmulBackward(const Arguments& a) {
  const at::Tensor left = a.At(1).tensor(), right = a.At(2).tensor();
  const at::Tensor l = left.dim() == 1 ? left.unsqueeze(0) : left;
  const at::Tensor r = right.dim() == 1 ? right.unsqueeze(1) : right;
  at::Tensor grad = a.At(0).tensor();
  if (right.dim() == 1) grad = grad.unsqueeze(-1);
  if (left.dim() == 1) grad = grad.unsqueeze(-2);
  const std::vector<int64_t> wanted = a.At(3).integers();
  return {
      OrNone(wanted.at(0) != 0 ? grad.matmul(r.mH()).sum_to_size(l.sizes()).reshape(left.sizes())
                               : at::Tensor()),
      OrNone(wanted.at(1) != 0 ? l.mH().matmul(grad).sum_to_size(r.sizes()).reshape(right.sizes())
                               : at::Tensor())};
}

Results ScaledProduct(const Arguments& a) {
  const at::Tensor left = a["self"].tensor(), right = a["mat2"].tensor();
  const at::Tensor of_left = a["scale_a"].tensor(), of_right = a["scale_b"].tensor();
  TORCH_CHECK(
      (of_left.numel() == 1 || of_left.sizes() == c10::IntArrayRef({left.size(0), 1})) &&
          (of_right.numel() == 1 || of_right.sizes() == c10::IntArrayRef({1, right.size(1)})),
      "block scales have no reference");
  // Backends disagree on whether the result is multiplied or divided by it.
  TORCH_CHECK(std::abs(a["scale_result"].real(1) - 1) < 0.01, "scale_result has no reference");
  const at::Tensor product = (left * of_left).mm(right * of_right);
  return {a["bias"].present() ? product + a["bias"].tensor() : product};
}

}  // namespace

void AddProductFormulas(FormulaTable& aten, FormulaTable& npu) {
  aten["matmul_backward"] = npu["matmul_backward"] = MatmulBackward;
  aten["_scaled_mm"] = ScaledProduct;
  npu["npu_linear"] = [](const Arguments& a) -> Results {
    const at::Tensor product = a.At(0).tensor().matmul(a.At(1).tensor().t());
    return {a.At(2).present() ? product + a.At(2).tensor() : product};
  };
  npu["npu_linear_backward"] = [](const Arguments& a) -> Results {
    const at::Tensor grad = a.At(0).tensor();
    return {grad.matmul(a.At(2).tensor()),
            grad.flatten(0, -2).t().mm(a.At(1).tensor().flatten(0, -2))};
  };
}

}  // namespace probe
