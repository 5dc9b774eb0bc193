// Matrix products that have no float64 kernel on the CPU.

#include <ATen/ATen.h>

#include "comparator/judge/formulas/formulas.h"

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

// An operand with two dimensions is cut into groups at `offs`, and one with three has a matrix for
// each group. What lies past the last offset is left 0 here, and unwritten by the kernels.
Results GroupedProduct(const Arguments& a) {
  const at::Tensor left = a["self"].tensor(), right = a["mat2"].tensor();
  TORCH_CHECK(!a["bias"].present(), "a grouped product with a bias has no reference");
  if (left.dim() == 3 && right.dim() == 3) return {left.bmm(right)};
  const at::Tensor ends = a["offs"].tensor();
  const bool cut_rows = right.dim() == 3, cut_columns = left.dim() == 3;
  const at::Tensor product = cut_rows || cut_columns
                                 ? left.new_zeros({left.size(-2), right.size(-1)})
                                 : left.new_zeros({ends.size(0), left.size(0), right.size(1)});
  for (int64_t group = 0, first = 0; group < ends.size(0); ++group) {
    const auto end = ends[group].item<int64_t>();
    if (cut_rows) {
      product.slice(0, first, end).copy_(left.slice(0, first, end).mm(right[group]));
    } else if (cut_columns) {
      product.slice(1, first, end).copy_(left[group].mm(right.slice(1, first, end)));
    } else {
      product[group].copy_(left.slice(1, first, end).mm(right.slice(0, first, end)));
    }
    first = end;
  }
  return {product};
}

}  // namespace

void AddProductFormulas(FormulaTable& aten, FormulaTable& npu) {
  aten["matmul_backward"] = npu["matmul_backward"] = MatmulBackward;
  aten["_scaled_mm"] = ScaledProduct;
  aten["_grouped_mm"] = GroupedProduct;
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
