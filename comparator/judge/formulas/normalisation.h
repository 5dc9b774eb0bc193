// The normalisations that more than one family of operators is made of.
#pragma once

#include <ATen/core/Tensor.h>

#include "comparator/judge/formulas/arguments.h"

namespace probe {

// Each gives the output and then its statistics, as ATen's operator does. `weight` and `bias` may
// be undefined. `dims` counts the trailing dimensions that are normalised.
Results LayerNorm(const at::Tensor& x, int64_t dims, const at::Tensor& weight,
                  const at::Tensor& bias, double eps);
Results GroupNorm(const at::Tensor& x, int64_t groups, const at::Tensor& weight,
                  const at::Tensor& bias, double eps);
Results RmsNorm(const at::Tensor& x, int64_t dims, const at::Tensor& weight, double eps);
// The gradients of `x` and `weight`.
Results RmsNormBackward(const at::Tensor& grad, const at::Tensor& x, int64_t dims,
                        const at::Tensor& rstd, const at::Tensor& weight);

at::Tensor Softmax(const at::Tensor& x, int64_t dim);

}  // namespace probe
