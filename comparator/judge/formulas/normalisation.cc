#include "comparator/judge/formulas/normalisation.h"

#include <numeric>

#include <ATen/ATen.h>

#include "comparator/judge/formulas/formulas.h"

namespace probe {
namespace {

using Dims = std::vector<int64_t>;

Dims Range(int64_t first, int64_t end) {
  Dims dims(std::max<int64_t>(end - first, 0));
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

Dims Trailing(const at::Tensor& x, int64_t count) { return Range(x.dim() - count, x.dim()); }

// ATen takes an empty list of dimensions to mean all of them.
at::Tensor SumOver(const at::Tensor& x, const Dims& dims) { return dims.empty() ? x : x.sum(dims); }

struct Moments {
  Moments(const at::Tensor& x, const Dims& dims)
      : mean(x.mean(dims, true)), centred(x - mean), variance(centred.square().mean(dims, true)) {}
  at::Tensor Rstd(double eps) const { return (variance + eps).rsqrt(); }
  at::Tensor mean, centred, variance;
};

at::Tensor Affine(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  const at::Tensor scaled = weight.defined() ? x * weight : x;
  return bias.defined() ? scaled + bias : scaled;
}

// The gradient of x, from that of its normalised form.
at::Tensor ThroughNormalisation(const at::Tensor& grad, const at::Tensor& normalised,
                                const at::Tensor& rstd, const Dims& dims) {
  return (grad - grad.mean(dims, true) - normalised * (grad * normalised).mean(dims, true)) * rstd;
}

// A vector over channels, shaped to meet [batch, channels, positions].
at::Tensor PerChannel(const at::Tensor& vector) {
  return vector.defined() ? vector.view({1, -1, 1}) : vector;
}

at::Tensor Channels(const at::Tensor& x) { return x.dim() == 2 ? x.unsqueeze(2) : x.flatten(2); }

at::Tensor Grouped(const at::Tensor& x, int64_t groups) {
  return Channels(x).unflatten(1, {groups, x.size(1) / groups}).flatten(2);
}

Results LayerNormBackward(const Arguments& a) {
  const at::Tensor grad = a["grad_out"].tensor(), x = a["input"].tensor(),
                   rstd = a["rstd"].tensor();
  const auto count = static_cast<int64_t>(a["normalized_shape"].integers().size());
  const at::Tensor normalised = (x - a["mean"].tensor()) * rstd;
  const Dims outer = Range(0, x.dim() - count);
  return {ThroughNormalisation(Affine(grad, a["weight"].tensor(), {}), normalised, rstd,
                               Trailing(x, count)),
          SumOver(grad * normalised, outer), SumOver(grad, outer)};
}

Results GroupNormBackward(const Arguments& a) {
  const at::Tensor x = a["input"].tensor(), grad = Channels(a["grad_out"].tensor());
  const int64_t groups = a["group"].integer();
  const at::Tensor rstd = a["rstd"].tensor().unsqueeze(-1);
  const at::Tensor normalised = (Grouped(x, groups) - a["mean"].tensor().unsqueeze(-1)) * rstd;
  const at::Tensor scaled = Grouped(Affine(grad, PerChannel(a["weight"].tensor()), {}), groups);
  return {ThroughNormalisation(scaled, normalised, rstd, {2}).view(x.sizes()),
          (grad * normalised.view(grad.sizes())).sum(c10::IntArrayRef{0, 2}),
          grad.sum(c10::IntArrayRef{0, 2})};
}

Results BatchNorm(const Arguments& a, bool training) {
  const at::Tensor input = a["input"].tensor(), x = Channels(input);
  const at::Tensor running_mean = a["running_mean"].tensor(),
                   running_var = a["running_var"].tensor();
  const double eps = a.Any({"eps", "epsilon"}).real();
  const auto finish = [&](const at::Tensor& normalised) {
    return Affine(normalised, PerChannel(a["weight"].tensor()), PerChannel(a["bias"].tensor()))
        .view(input.sizes());
  };
  if (!training)
    return {finish((x - PerChannel(running_mean)) * (PerChannel(running_var) + eps).rsqrt())};
  const Moments moments(x, {0, 2});
  const double momentum = a.Any({"momentum", "exponential_average_factor"}).real();
  const auto count = static_cast<double>(x.size(0) * x.size(2));
  if (running_mean.defined())
    running_mean.mul_(1 - momentum).add_(moments.mean.flatten() * momentum);
  if (running_var.defined()) {
    running_var.mul_(1 - momentum)
        .add_(moments.variance.flatten() * (momentum * count / (count - 1)));
  }
  return {finish(moments.centred * moments.Rstd(eps)), moments.mean.flatten(),
          moments.Rstd(eps).flatten()};
}

Results BatchNormBackward(const Arguments& a, bool training) {
  const at::Tensor input = a["input"].tensor();
  const at::Tensor grad = Channels(a.Any({"grad_out", "grad_output"}).tensor());
  // cuDNN calls the saved inverse deviation a variance.
  const at::Tensor rstd =
      PerChannel(training ? a.Any({"save_invstd", "save_var"}).tensor()
                          : (a["running_var"].tensor() + a["eps"].real()).rsqrt());
  const at::Tensor mean = PerChannel(a[training ? "save_mean" : "running_mean"].tensor());
  const at::Tensor normalised = (Channels(input) - mean) * rstd;
  const at::Tensor scaled = Affine(grad, PerChannel(a["weight"].tensor()), {});
  return {(training ? ThroughNormalisation(scaled, normalised, rstd, {0, 2}) : scaled * rstd)
              .view(input.sizes()),
          (grad * normalised).sum(c10::IntArrayRef{0, 2}), grad.sum(c10::IntArrayRef{0, 2})};
}

at::Tensor Shifted(const at::Tensor& x, int64_t dim) {
  return x.numel() == 0 ? x : x - x.amax(dim, true);
}

void AddSoftmaxFormulas(FormulaTable& aten) {
  AddWithOutForm(aten, "_softmax", [](const Arguments& a) {
    return Softmax(a["self"].tensor(), a["dim"].integer());
  });
  AddWithOutForm(aten, "_log_softmax", [](const Arguments& a) {
    const int64_t dim = a["dim"].integer();
    const at::Tensor shifted = Shifted(a["self"].tensor(), dim);
    return shifted - shifted.exp().sum(dim, true).log();
  });
  AddWithOutForm(aten, "_softmax_backward_data", [](const Arguments& a) {
    const at::Tensor grad = a["grad_output"].tensor(), y = a["output"].tensor();
    return y * (grad - (grad * y).sum(a["dim"].integer(), true));
  });
  AddWithOutForm(aten, "_log_softmax_backward_data", [](const Arguments& a) {
    const at::Tensor grad = a["grad_output"].tensor();
    return grad - a["output"].tensor().exp() * grad.sum(a["dim"].integer(), true);
  });
}

}  // namespace

Results LayerNorm(const at::Tensor& x, int64_t dims, const at::Tensor& weight,
                  const at::Tensor& bias, double eps) {
  if (x.numel() == 0) return {x};
  const Moments moments(x, Trailing(x, dims));
  return {Affine(moments.centred * moments.Rstd(eps), weight, bias), moments.mean,
          moments.Rstd(eps)};
}

Results GroupNorm(const at::Tensor& x, int64_t groups, const at::Tensor& weight,
                  const at::Tensor& bias, double eps) {
  if (x.numel() == 0) return {x};
  const Moments moments(Grouped(x, groups), {2});
  const at::Tensor normalised = (moments.centred * moments.Rstd(eps)).view(Channels(x).sizes());
  return {Affine(normalised, PerChannel(weight), PerChannel(bias)).view(x.sizes()),
          moments.mean.squeeze(2), moments.Rstd(eps).squeeze(2)};
}

Results RmsNorm(const at::Tensor& x, int64_t dims, const at::Tensor& weight, double eps) {
  const at::Tensor rstd = (x.abs().square().mean(Trailing(x, dims), true) + eps).rsqrt();
  return {Affine(x * rstd, weight, {}), rstd};
}

Results RmsNormBackward(const at::Tensor& grad, const at::Tensor& x, int64_t dims,
                        const at::Tensor& rstd, const at::Tensor& weight) {
  const at::Tensor normalised = x * rstd, scaled = Affine(grad, weight, {});
  return {(scaled - normalised * (scaled * normalised).mean(Trailing(x, dims), true)) * rstd,
          SumOver(grad * normalised, Range(0, x.dim() - dims))};
}

at::Tensor Softmax(const at::Tensor& x, int64_t dim) {
  const at::Tensor powers = Shifted(x, dim).exp();
  return powers / powers.sum(dim, true);
}

void AddNormalisationFormulas(FormulaTable& aten) {
  const auto dims = [](const Arguments& a) { return std::ssize(a["normalized_shape"].integers()); };
  aten["native_layer_norm"] = [dims](const Arguments& a) {
    return LayerNorm(a["input"].tensor(), dims(a), a["weight"].tensor(), a["bias"].tensor(),
                     a["eps"].real());
  };
  aten["native_layer_norm_backward"] = LayerNormBackward;
  aten["native_group_norm"] = [](const Arguments& a) {
    return GroupNorm(a["input"].tensor(), a["group"].integer(), a["weight"].tensor(),
                     a["bias"].tensor(), a["eps"].real());
  };
  aten["native_group_norm_backward"] = GroupNormBackward;
  aten["_fused_rms_norm"] = [dims](const Arguments& a) {
    // With no eps the kernel takes that of the type that it computes in.
    return RmsNorm(a["input"].tensor(), dims(a), a["weight"].tensor(), a["eps"].real(0x1p-23));
  };
  aten["_fused_rms_norm_backward"] = [dims](const Arguments& a) {
    return RmsNormBackward(a["grad_out"].tensor(), a["input"].tensor(), dims(a), a["rstd"].tensor(),
                           a["weight"].tensor());
  };
  for (const char* name :
       {"native_batch_norm", "_native_batch_norm_legit", "cudnn_batch_norm", "miopen_batch_norm"}) {
    aten[name] = [](const Arguments& a) { return BatchNorm(a, a["training"].flag()); };
  }
  aten["_batch_norm_with_update"] = [](const Arguments& a) { return BatchNorm(a, true); };
  aten["_native_batch_norm_legit_no_training"] = [](const Arguments& a) {
    return BatchNorm(a, false);
  };
  for (const char* name : {"native_batch_norm_backward", "batch_norm_backward",
                           "cudnn_batch_norm_backward", "miopen_batch_norm_backward"}) {
    aten[name] = [](const Arguments& a) {
      return BatchNormBackward(a, a.Any({"train", "update"}).real(1) != 0);
    };
  }
  AddSoftmaxFormulas(aten);
}

}  // namespace probe
