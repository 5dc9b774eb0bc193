// Attention by its definition, on [batch, heads, length, width] tensors.
#pragma once

#include <ATen/core/Tensor.h>

namespace probe {

struct AttentionInputs {
  at::Tensor query;
  // They may have fewer heads than the query; each then serves a group of its heads.
  at::Tensor key;
  at::Tensor value;
  // Added to the scaled scores, to which it broadcasts. Minus infinity hides a key. May be
  // undefined.
  at::Tensor bias;
  double scale = 1;
};

struct AttentionOutputs {
  at::Tensor output;  // Zero for a query that sees no key.
  // Of each query's scores: the greatest, and the sum of exp(score - greatest).
  at::Tensor max;
  at::Tensor sum;
};

AttentionOutputs Attend(const AttentionInputs& inputs);

struct AttentionGradients {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

// `output` and `logsumexp` are those that the device's forward pass saved. Using them keeps a fault
// of the forward pass from being blamed on the backward one.
AttentionGradients AttendBackward(const AttentionInputs& inputs, const at::Tensor& grad,
                                  const at::Tensor& output, const at::Tensor& logsumexp);

// Bool [queries, keys]: how far each key lies ahead of each query is outside [-behind, ahead].
at::Tensor OutsideBand(int64_t queries, int64_t keys, int64_t behind, int64_t ahead);

}  // namespace probe
