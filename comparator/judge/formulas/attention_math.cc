#include "comparator/judge/formulas/attention_math.h"

#include <ATen/ATen.h>

namespace probe {
namespace {

// The scores held at once; longer sequences go one group of heads at a time.
constexpr int64_t kMaxScores = int64_t{1} << 24;

// The inputs with batch and heads as one dimension, and a key and a value for every head.
struct Heads {
  explicit Heads(const AttentionInputs& inputs)
      : batch(inputs.query.size(0)),
        heads(inputs.query.size(1)),
        group(heads / std::max<int64_t>(inputs.key.size(1), 1)),
        query(inputs.query.flatten(0, 1)),
        key(inputs.key.repeat_interleave(group, 1).flatten(0, 1)),
        value(inputs.value.repeat_interleave(group, 1).flatten(0, 1)),
        bias(inputs.bias.defined() ? inputs.bias.expand({batch, heads, query.size(1), key.size(1)})
                                   : at::Tensor()),
        scale(inputs.scale) {}

  // Calls visit(part, scores, hidden), where part(tensor) takes those heads of a flattened tensor.
  template <typename Visit>
  void ForEachPart(Visit visit) const {
    const int64_t step =
        std::max<int64_t>(1, kMaxScores / std::max<int64_t>(1, query.size(1) * key.size(1)));
    for (int64_t first = 0; first < batch * heads; first += step) {
      const int64_t end = std::min(first + step, batch * heads);
      const auto part = [=](const at::Tensor& tensor) { return tensor.slice(0, first, end); };
      at::Tensor scores = part(query).bmm(part(key).mT()).mul_(scale);
      at::Tensor hidden = at::zeros({1, 1, 1}, at::kBool).expand(scores.sizes());
      if (bias.defined()) {
        const at::Tensor index = at::arange(first, end, at::kLong);
        const at::Tensor own = bias.index({index.div(heads, "floor"), index.remainder(heads)});
        hidden = own == -INFINITY;
        scores.add_(own).masked_fill_(hidden, -INFINITY);
      }
      visit(part, scores, hidden);
    }
  }

  at::Tensor Unflatten(const at::Tensor& tensor) const {
    return tensor.unflatten(0, {batch, heads});
  }
  at::Tensor SumGroups(const at::Tensor& tensor) const {
    return tensor.unflatten(0, {batch, heads / group, group}).sum(2);
  }

  const int64_t batch, heads, group;
  const at::Tensor query, key, value, bias;
  const double scale;
};

// weights @ values, in which a NaN or an infinity reaches only the rows that it is not hidden from.
at::Tensor Mix(const at::Tensor& weights, const at::Tensor& hidden, const at::Tensor& values) {
  const at::Tensor broken = ~values.isfinite();
  if (!broken.any().item<bool>()) return weights.bmm(values);
  const at::Tensor reached = (~hidden).to(at::kDouble).bmm(broken.to(at::kDouble)) > 0;
  return weights.bmm(values.masked_fill(broken, 0)).masked_fill_(reached, NAN);
}

}  // namespace

AttentionOutputs Attend(const AttentionInputs& inputs) {
  const Heads h(inputs);
  const at::Tensor output = h.query.new_empty({h.query.size(0), h.query.size(1), h.value.size(2)});
  const at::Tensor max = h.query.new_empty({h.query.size(0), h.query.size(1)});
  const at::Tensor sum = at::empty_like(max);
  h.ForEachPart([&](const auto& part, at::Tensor& scores, const at::Tensor& hidden) {
    const at::Tensor blind = hidden.all(-1, true);
    const at::Tensor top = scores.detach().amax(-1, true).masked_fill_(blind, 0);
    const at::Tensor total = scores.sub_(top).exp_().sum(-1, true).masked_fill_(blind, 1);
    // A custom function's forward is differentiated, and autograd has saved the exponentials.
    const at::Tensor weights = scores.requires_grad() ? scores / total : scores.div_(total);
    part(output).copy_(Mix(weights, hidden, part(h.value)));
    part(max).copy_(top.squeeze(-1));
    part(sum).copy_(total.squeeze(-1));
  });
  return {h.Unflatten(output), h.Unflatten(max), h.Unflatten(sum)};
}

AttentionGradients AttendBackward(const AttentionInputs& inputs, const at::Tensor& grad,
                                  const at::Tensor& output, const at::Tensor& logsumexp) {
  const Heads h(inputs);
  const at::Tensor incoming = grad.flatten(0, 1);
  const at::Tensor offsets = (grad * output).sum(-1, true).flatten(0, 1);
  const at::Tensor normaliser = logsumexp.flatten(0, 1).unsqueeze(-1);
  const at::Tensor query = at::empty_like(h.query), key = at::empty_like(h.key),
                   value = at::empty_like(h.value);
  h.ForEachPart([&](const auto& part, at::Tensor& scores, const at::Tensor& hidden) {
    const at::Tensor weights = scores.sub_(part(normaliser)).exp_().masked_fill_(hidden, 0);
    const at::Tensor of_scores = part(incoming)
                                     .bmm(part(h.value).mT())
                                     .sub_(part(offsets))
                                     .mul_(weights)
                                     .mul_(h.scale)
                                     .masked_fill_(hidden, 0);
    part(value).copy_(Mix(weights.mT(), hidden.mT(), part(incoming)));
    part(query).copy_(Mix(of_scores, hidden, part(h.key)));
    part(key).copy_(Mix(of_scores.mT(), hidden.mT(), part(h.query)));
  });
  return {h.Unflatten(query), h.SumGroups(key), h.SumGroups(value)};
}

at::Tensor OutsideBand(int64_t queries, int64_t keys, int64_t behind, int64_t ahead) {
  const at::Tensor distance =
      at::arange(keys, at::kLong) - at::arange(queries, at::kLong).unsqueeze(1);
  return (distance > ahead) | (distance < -behind);
}

}  // namespace probe
