#include "comparator/judge/ties.h"

#include <ATen/ATen.h>

#include "absl/strings/match.h"
#include "common/operators/operator_facts.h"

namespace probe {
namespace {

at::Tensor Same(const at::Tensor& a, const at::Tensor& b) {
  return (a == b) | (a.isnan() & b.isnan());
}

// Where `chosen` is in range and picks an element equal to the one that `known` picks.
at::Tensor PicksEqual(const at::Tensor& input, int64_t dim, const at::Tensor& chosen,
                      const at::Tensor& known) {
  const at::Tensor safe = chosen.clamp(0, input.size(dim) - 1);
  return (safe == chosen) & Same(input.gather(dim, safe), input.gather(dim, known));
}

// Where `chosen` is the only one along `dim` with its value.
at::Tensor IsUnique(const at::Tensor& chosen, int64_t dim, int64_t size) {
  const at::Tensor safe = chosen.clamp(0, size - 1);
  std::vector<int64_t> shape = chosen.sizes().vec();
  shape[dim] = size;
  return at::zeros(shape, at::kLong)
             .scatter_add_(dim, safe, at::ones_like(safe))
             .gather(dim, safe) == 1;
}

at::Tensor PositionsAlong(const at::Tensor& like, int64_t dim) {
  std::vector<int64_t> shape(like.dim(), 1);
  shape[dim] = like.size(dim);
  return at::arange(like.size(dim), at::kLong).view(shape);
}

at::Tensor ValidInPool(const Arguments& arguments, const at::Tensor& input, int64_t spatial,
                       const at::Tensor& chosen, const at::Tensor& known) {
  const int64_t first = input.dim() - spatial;
  at::Tensor valid =
      PicksEqual(input.flatten(first), first, chosen.flatten(first), known.flatten(first))
          .view(chosen.sizes());
  at::Tensor rest = chosen;
  for (int64_t d = spatial; d-- > 0;) {
    const int64_t size = input.size(first + d);
    const at::Tensor place = rest.remainder(size);
    const at::Tensor window = PositionsAlong(chosen, first + d);
    rest = rest.div(size, "floor");
    if (!arguments["kernel_size"].present()) {  // Adaptive.
      const int64_t count = chosen.size(first + d);
      valid &= ((place + 1) * count > window * size) & (place * count < (window + 1) * size);
      continue;
    }
    const auto setting = [&](const char* name, int64_t fallback) {
      const std::vector<int64_t> values = arguments[name].integers();
      return values.empty() ? fallback : values[std::min<size_t>(d, values.size() - 1)];
    };
    const int64_t kernel = setting("kernel_size", 1), dilation = setting("dilation", 1);
    const at::Tensor offset = place - (window * setting("stride", kernel) - setting("padding", 0));
    valid &= (offset >= 0) & (offset < kernel * dilation) & (offset.remainder(dilation) == 0);
  }
  return valid;
}

// With sorted=False, topk may give its elements in any order.
void AdoptOrder(int64_t dim, const at::Tensor& actual_values, Tensors& expected) {
  const at::Tensor ranks = actual_values.argsort(/*stable=*/true, dim).argsort(true, dim);
  const at::Tensor order = expected[0].argsort(true, dim).gather(dim, ranks);
  for (at::Tensor& output : expected) output = output.gather(dim, order);
}

}  // namespace

void AdoptValidTies(const Recording& recording, const Traits& traits, const Tensors& actual,
                    Tensors& expected) {
  const std::string_view stem = traits.stem();
  const bool pool = traits.facts.Has(Fact::kPoolsMaximum);
  const bool indices_only = traits.facts.Has(Fact::kReturnsOnlyIndices);
  const bool distinct = traits.facts.Has(Fact::kOrders);
  const bool running = traits.facts.Has(Fact::kRunningExtreme);
  if (!(pool || indices_only || distinct || running || traits.facts.Has(Fact::kPicksElement)) ||
      actual.size() != (indices_only ? 1 : 2)) {
    return;
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!actual[i].defined() || !expected[i].defined() ||
        actual[i].sizes() != expected[i].sizes()) {
      return;
    }
  }
  const at::Tensor& chosen = actual.back();
  if (chosen.scalar_type() != at::kLong || chosen.equal(expected.back())) return;

  const Arguments arguments = Bind(recording.call(), recording.Dense(/*wide=*/true));
  at::Tensor input = arguments["self"].tensor();
  if (arguments["stable"].flag() || input.dim() == 0) return;
  at::Tensor valid;
  if (pool) {
    valid =
        ValidInPool(arguments, input, absl::StrContains(stem, "2d") ? 2 : 3, chosen, expected[1]);
  } else {
    if (!arguments["dim"].present()) input = input.flatten();
    const int64_t dim = c10::maybe_wrap_dim(arguments["dim"].integer(0), input.dim());
    if (stem == "topk" && !arguments["sorted"].flag())
      AdoptOrder(dim, Numbers(actual[0]), expected);
    std::vector<int64_t> shape = input.sizes().vec();
    shape[dim] = -1;
    const at::Tensor shaped = chosen.view(shape);
    valid = PicksEqual(input, dim, shaped, expected.back().view(shape));
    if (distinct) valid &= IsUnique(shaped, dim, input.size(dim));
    if (running) valid &= shaped <= PositionsAlong(shaped, dim);
  }
  expected.back() = at::where(valid.view(chosen.sizes()), chosen, expected.back());
}

}  // namespace probe
