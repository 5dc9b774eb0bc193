// Activations for which torch's float64 kernel is not enough of a reference, for one of two
// reasons.
//
// In some an intermediate result cancels, as 1 + erf(x) does, and the judge must see that result to
// allow for its rounding. The others are gradients that pick a branch by comparing. At a NaN,
// torch's vector and scalar loops pick different branches, and these formulas follow the scalar
// one.

#include <algorithm>
#include <cmath>
#include <numbers>

#include <ATen/ATen.h>

#include "comparator/judge/formulas/formulas.h"

namespace probe {
namespace {

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
// Of the approximation by tanh.
constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kCubic = 0.044715;

// The normal distribution function, or its approximation, is half of 1 plus this.
at::Tensor CentredCdf(const at::Tensor& x, bool approximate) {
  return approximate ? (x * x).mul_(kSlope * kCubic).add_(kSlope).mul_(x).tanh_()
                     : (x * kRootHalf).erf_();
}

at::Tensor Gelu(const Arguments& a) {
  const at::Tensor x = a["self"].tensor();
  return CentredCdf(x, a["approximate"].text() == "tanh").add_(1).mul_(0.5).mul_(x);
}

at::Tensor GeluBackward(const Arguments& a) {
  const at::Tensor x = a["self"].tensor();
  const bool approximate = a["approximate"].text() == "tanh";
  const at::Tensor centred = CentredCdf(x, approximate);
  const at::Tensor slope =
      approximate ? (x * x).mul_(3 * kSlope * kCubic).add_(kSlope).mul_(1 - centred * centred)
                  : (x * x).mul_(-0.5).exp_().mul_(kSlope);
  return slope.mul_(x).add_(centred.add_(1)).mul_(0.5) * a["grad_output"].tensor();
}

at::Tensor GluBackward(const Arguments& a) {
  const int64_t dim = a["dim"].integer();
  const std::vector<at::Tensor> halves = a["self"].tensor().tensor_split(2, dim);
  const at::Tensor gate = halves[1].sigmoid(), passed = gate * a["grad_output"].tensor();
  return at::cat({passed, (1 - gate) * passed * halves[0]}, dim);
}

at::Tensor EluBackward(const Arguments& a) {
  const at::Tensor grad = a["grad_output"].tensor(), x = a["self_or_result"].tensor();
  const double scale = a["scale"].real(), inner = a["input_scale"].real();
  const double depth = a["alpha"].real() * scale;
  const at::Tensor height = a["is_result"].flag() ? x + depth : (x * inner).exp_().mul_(depth);
  return at::where(x <= 0, height.mul_(inner) * grad, grad * scale);
}

at::Tensor HardtanhBackward(const Arguments& a) {
  const at::Tensor x = a["self"].tensor();
  return at::where((x <= a["min_val"].real()) | (x >= a["max_val"].real()), 0,
                   a["grad_output"].tensor());
}

at::Tensor HardswishBackward(const Arguments& a) {
  const at::Tensor grad = a["grad_output"].tensor(), x = a["self"].tensor();
  return at::where(x <= -3, 0, at::where(x < 3, grad * (x / 3 + 0.5), grad));
}

at::Tensor HardsigmoidBackward(const Arguments& a) {
  return at::where(a["self"].tensor().abs() < 3, a["grad_output"].tensor() / 6, 0);
}

at::Tensor LeakyReluBackward(const Arguments& a) {
  const at::Tensor grad = a["grad_output"].tensor();
  return at::where(a["self"].tensor() > 0, grad, grad * a["negative_slope"].real());
}

at::Tensor ShrinkBackward(const Arguments& a) {
  return at::where(a["self"].tensor().abs() <= a["lambd"].real(), 0, a.At(0).tensor());
}

at::Tensor Logit(const Arguments& a) {
  at::Tensor x = a["self"].tensor();
  if (!x.is_floating_point()) x = x.to(at::kDouble);
  if (const double eps = a["eps"].real(-1); eps >= 0) {
    // A tensor, so that the rounding of 1 - eps is seen.
    x = at::where(x < eps, eps, at::minimum(x, 1 - x.new_full({}, eps)));
  }
  return (x / (1 - x)).log_();
}

at::Tensor LogitBackward(const Arguments& a) {
  const at::Tensor x = a["self"].tensor();
  const double eps = a["eps"].real(-1), margin = std::max(eps, 0.0);
  return at::where((x < margin) | (x > 1 - margin), eps < 0 ? NAN : 0,
                   a["grad_output"].tensor() / (x * (1 - x)));
}

}  // namespace

void AddActivationFormulas(FormulaTable& aten) {
  AddWithOutForm(aten, "gelu", Gelu);
  aten["gelu_"] = [](const Arguments& a) -> Results { return {a["self"].tensor().copy_(Gelu(a))}; };
  AddWithOutForm(aten, "gelu_backward", GeluBackward);
  AddWithOutForm(aten, "glu_backward", GluBackward);
  AddWithOutForm(aten, "elu_backward", EluBackward);
  AddWithOutForm(aten, "hardtanh_backward", HardtanhBackward);
  AddWithOutForm(aten, "hardswish_backward", HardswishBackward);
  AddWithOutForm(aten, "hardsigmoid_backward", HardsigmoidBackward);
  AddWithOutForm(aten, "leaky_relu_backward", LeakyReluBackward);
  AddWithOutForm(aten, "logit", Logit);
  aten["logit_"] = [](const Arguments& a) -> Results {
    return {a["self"].tensor().copy_(Logit(a))};
  };
  AddWithOutForm(aten, "logit_backward", LogitBackward);
  AddWithOutForm(aten, "hardshrink_backward", ShrinkBackward);
  AddWithOutForm(aten, "softshrink_backward", ShrinkBackward);
}

}  // namespace probe
