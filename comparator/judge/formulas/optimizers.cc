// Fused optimizer steps, ATen's and Ascend's. They update their arguments in place.

#include <ATen/ATen.h>

#include "comparator/judge/formulas/formulas.h"

namespace probe {
namespace {

// Calls update(i, parameter, gradient) for each parameter, unless a gradient scaler found an
// overflow. The unscaled gradient is written back, as the kernels do.
template <typename Update>
Results ForEachParameter(const Arguments& a, Update update) {
  if (a["found_inf"].real(0) > 0.5) return {};
  const std::vector<at::Tensor> parameters = a["self"].tensors(), grads = a["grads"].tensors();
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (a["grad_scale"].present()) grads.at(i).div_(a["grad_scale"].real());
    update(i, parameters[i], a["maximize"].flag() ? -grads.at(i) : grads.at(i));
  }
  return {};
}

double StepOf(const at::Tensor& step) { return std::round(step.item<double>()); }

at::Tensor Decayed(const Arguments& a, const at::Tensor& parameter, const at::Tensor& grad) {
  return a["weight_decay"].flag() ? grad + parameter * a["weight_decay"].real() : grad;
}

void MoveToward(const at::Tensor& average, const at::Tensor& value, double beta) {
  average.mul_(beta).add_(value * (1 - beta));
}

Results Adam(const Arguments& a, bool decoupled) {
  const double lr = a["lr"].real(), beta1 = a["beta1"].real(), beta2 = a["beta2"].real();
  const auto first = a["exp_avgs"].tensors(), second = a["exp_avg_sqs"].tensors();
  const auto largest = a["max_exp_avg_sqs"].tensors(), steps = a["state_steps"].tensors();
  return ForEachParameter(a, [&](size_t i, const at::Tensor& parameter, at::Tensor grad) {
    if (decoupled) {
      parameter.mul_(1 - lr * a["weight_decay"].real());
    } else {
      grad = Decayed(a, parameter, grad);
    }
    MoveToward(first.at(i), grad, beta1);
    MoveToward(second.at(i), grad.square(), beta2);
    const at::Tensor spread = a["amsgrad"].flag() ? largest.at(i).clamp_min_(second[i]) : second[i];
    const double step = StepOf(steps.at(i));
    parameter.sub_(first[i] * (lr / (1 - std::pow(beta1, step))) /
                   ((spread / (1 - std::pow(beta2, step))).sqrt() + a["eps"].real()));
  });
}

Results Sgd(const Arguments& a) {
  const double momentum = a["momentum"].real();
  const auto buffers = a["momentum_buffer_list"].tensors();
  return ForEachParameter(a, [&](size_t i, const at::Tensor& parameter, at::Tensor grad) {
    grad = Decayed(a, parameter, grad);
    if (momentum != 0) {
      const at::Tensor& buffer = buffers.at(i);
      buffer.copy_(a["is_first_step"].flag()
                       ? grad
                       : buffer * momentum + grad * (1 - a["dampening"].real()));
      grad = a["nesterov"].flag() ? grad + buffer * momentum : buffer;
    }
    parameter.sub_(grad * a["lr"].real());
  });
}

Results Adagrad(const Arguments& a) {
  const auto sums = a["state_sums"].tensors(), steps = a["state_steps"].tensors();
  return ForEachParameter(a, [&](size_t i, const at::Tensor& parameter, at::Tensor grad) {
    grad = Decayed(a, parameter, grad);
    const double lr = a["lr"].real() / (1 + (StepOf(steps.at(i)) - 1) * a["lr_decay"].real());
    parameter.sub_(grad * lr / (sums.at(i).add_(grad.square()).sqrt() + a["eps"].real()));
  });
}

// The weight and its two moments: the last three arguments of the operator, or the API's `out`.
std::vector<at::Tensor> NpuState(const Arguments& a) {
  if (a["out"].present()) return a["out"].tensors();
  const size_t count = a.values.size();
  return {a.At(count - 3).tensor(), a.At(count - 2).tensor(), a.At(count - 1).tensor()};
}

Results NpuAdamW(const Arguments& a) {
  const std::vector<at::Tensor> state = NpuState(a);
  const double lr = a.At(2).real(), beta1 = a.At(4).real(), beta2 = a.At(5).real(),
               eps = a.At(6).real();
  const bool amsgrad = a.At(9).flag();
  const at::Tensor grad = a.At(10).flag() ? -a.At(7).tensor() : a.At(7).tensor();
  MoveToward(state.at(1), grad, beta1);
  MoveToward(state.at(2), grad.square(), beta2);
  const double first = 1 - a.At(0).real() * beta1, second = 1 - a.At(1).real() * beta2;
  const at::Tensor spread = amsgrad ? at::maximum(a.At(8).tensor(), state[2]) : state[2];
  state[0]
      .mul_(1 - lr * a.At(3).real())
      .sub_(state[1] * (lr / (first == 0 ? eps : first)) /
            ((spread / (amsgrad && second == 0 ? eps : second)).sqrt() + eps));
  return {state[0], state[1], state[2]};
}

Results NpuAdam(const Arguments& a) {
  const std::vector<at::Tensor> state = NpuState(a);
  const double beta1 = a.At(3).real();
  const at::Tensor grad = a.At(6).tensor();
  MoveToward(state.at(1), grad, beta1);
  MoveToward(state.at(2), grad.square(), a.At(4).real());
  const double lr = a.At(2).real() * std::sqrt(1 - a.At(1).real()) / (1 - a.At(0).real());
  const at::Tensor direction = a.At(8).flag() ? state[1] * beta1 + grad * (1 - beta1) : state[1];
  state[0].sub_(direction * lr / (state[2].sqrt() + a.At(5).real()));
  return {state[0], state[1], state[2]};
}

}  // namespace

void AddOptimizerFormulas(FormulaTable& aten, FormulaTable& npu) {
  aten["_fused_adam_"] = [](const Arguments& a) { return Adam(a, /*decoupled=*/false); };
  aten["_fused_adamw_"] = [](const Arguments& a) { return Adam(a, /*decoupled=*/true); };
  aten["_fused_sgd_"] = Sgd;
  aten["_fused_adagrad_"] = Adagrad;
  npu["npu_apply_adam_w"] = NpuAdamW;
  npu["npu_apply_adam"] = NpuAdam;
}

}  // namespace probe
