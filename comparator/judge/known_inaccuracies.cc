#include "comparator/judge/known_inaccuracies.h"

#include <numeric>

#include <ATen/ATen.h>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/operators/operator_name.h"
#include "comparator/judge/error_patterns.h"

namespace probe {
namespace {

using MaybeKnown = std::optional<KnownInaccuracy>;

// One wrong output and the call that it belongs to.
struct Suspect {
  // Undefined if the call has no such tensor.
  at::Tensor Operand(std::string_view name) const {
    const v1::Value* value = FindArgument(call(), name);
    if (value != nullptr && result() >= 0 && result() < value->list().items_size()) {
      value = &value->list().items(result());  // Each result of a foreach call has its own.
    }
    return value != nullptr && value->has_tensor() ? examination.recording().at(value->tensor())
                                                   : at::Tensor();
  }
  // A convolution's stride, say, along one dimension. One number stands for them all.
  int64_t Setting(std::string_view name, int64_t dim) const {
    const v1::Value* value = FindArgument(call(), name);
    TORCH_CHECK(value != nullptr && !value->list().items().empty(), "the call lacks ", name);
    return value->list().items(std::min<int>(dim, value->list().items_size() - 1)).integer();
  }
  const v1::Call& call() const { return examination.recording().call(); }
  int result() const { return examination.slots()[output.slot].result; }

  Examination& examination;
  const Examined& output;
};

bool Is16Bit(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_floating_point() && tensor.element_size() == 2;
}

std::string_view TypeName(const at::Tensor& tensor) { return Info(DTypeOf(tensor)).name; }

// How a kernel adds up: into `parts` partial sums of `type`, each one term at a time. The terms are
// dealt out in turn, as to a vector's lanes, or else in blocks, as to threads.
struct Summation {
  c10::ScalarType type;
  int64_t parts;
  bool in_turn;
};

// One way for each number of threads up to `most`.
std::vector<Summation> OnThreads(c10::ScalarType type, int64_t most) {
  std::vector<Summation> ways;
  for (int64_t threads = 1; threads <= most; ++threads) ways.push_back({type, threads, false});
  return ways;
}

template <typename Type>
double SumAs(std::span<const double> terms, const Summation& how) {
  std::vector<Type> sums(how.parts, Type(0));
  const int64_t run = how.in_turn ? 1 : (std::ssize(terms) + how.parts - 1) / how.parts;
  int64_t part = 0, taken = 0;
  for (const double term : terms) {
    sums[part] = static_cast<float>(sums[part] + term);
    if (++taken < run) continue;
    taken = 0;
    if (++part == how.parts) part = 0;
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

// `terms` is plain float64.
double SumOf(const at::Tensor& terms, const Summation& how) {
  const std::span<const double> numbers(terms.const_data_ptr<double>(), terms.numel());
  return how.type == at::kBFloat16 ? SumAs<c10::BFloat16>(numbers, how)
         : how.type == at::kHalf   ? SumAs<c10::Half>(numbers, how)
                                   : SumAs<float>(numbers, how);
}

// Whether one of `ways` of adding up reproduces `values`, which are the device's or the bench's,
// where they are furthest off. terms_of(i) gives the terms of element i, which is the `root`th root
// of their sum.
bool Reproduces(const Examined& output, const at::Tensor& values,
                const std::function<at::Tensor(int64_t)>& terms_of,
                const std::vector<Summation>& ways, double root = 1) {
  constexpr int64_t kElements = 16;
  constexpr double kUnexplained = 0.2;  // Of their errors.
  if (!std::isfinite(output.check.device().score())) return false;
  const at::Tensor actual = values.flatten();
  const auto [errors, places] = (output.expected.flatten() - actual)
                                    .abs_()
                                    .nan_to_num_(0, 0, 0)
                                    .topk(std::min(kElements, actual.numel()));
  const DTypeInfo& type = Info(output.check.dtype());
  std::vector<double> unexplained(ways.size());
  for (int64_t i = 0; i < places.numel(); ++i) {
    const auto place = places[i].item<int64_t>();
    const auto value = actual[place].item<double>();
    const at::Tensor terms = Numbers(terms_of(place));
    for (size_t w = 0; w < ways.size(); ++w) {
      unexplained[w] += std::abs(RoundTo(type, std::pow(SumOf(terms, ways[w]), 1 / root)) - value);
    }
  }
  return std::ranges::min(unexplained) < kUnexplained * errors.sum().item<double>();
}

MaybeKnown NarrowSum(std::string_view type, std::string description) {
  return KnownInaccuracy{
      {v1::CAUSE_NARROW_ACCUMULATOR,
       absl::StrCat("adding up the terms one at a time in ", type, " gives this result")},
      std::move(description)};
}

MaybeKnown LongNorm(const Suspect& s) {
  const at::Tensor x = s.Operand("self");
  const v1::Value* given = FindArgument(s.call(), "ord");
  if (given == nullptr) given = FindArgument(s.call(), "p");
  if (given == nullptr || !x.is_floating_point() || s.output.actual.numel() != 1) return {};
  const double order = given->real() + static_cast<double>(given->integer());
  if (order != 1 && order != 2) return {};
  const at::Tensor in_memory_order =
      x.is_non_overlapping_and_dense() ? x.as_strided({x.numel()}, {1}) : x.flatten();
  std::vector<Summation> ways;
  for (const int64_t lanes : {1, 4, 8, 16, 32}) ways.push_back({at::kFloat, lanes, true});
  const auto terms = [&](int64_t) { return Numbers(in_memory_order).abs().pow_(order); };
  if (!Reproduces(s.output, s.output.actual, terms, ways, order)) return {};
  return NarrowSum("float32",
                   "PyTorch's CPU kernel for norms adds all the terms into a few float32 sums, so "
                   "the norm of millions of elements is inaccurate, and usually too small.");
}

MaybeKnown EmbeddingGradient(const Suspect& s) {
  if (!Is16Bit(s.output.actual)) return {};
  const int64_t width = s.output.actual.size(-1);
  const at::Tensor grad = s.Operand("grad_output").reshape({-1, width});
  const at::Tensor tokens = s.Operand("indices").flatten();
  const v1::Value* averaged = FindArgument(s.call(), "scale_grad_by_freq");
  const auto terms = [&](int64_t place) {
    const at::Tensor all = Numbers(grad.select(1, place % width).index({tokens == place / width}));
    return averaged != nullptr && averaged->boolean() ? all / all.numel() : all;
  };
  if (!Reproduces(s.output, s.output.actual, terms, {{grad.scalar_type(), 1, false}})) return {};
  return NarrowSum(TypeName(grad),
                   absl::StrCat("PyTorch's CPU kernel adds up an embedding's gradient in ",
                                TypeName(grad), ", so that of a frequent token is inaccurate."));
}

MaybeKnown LayerNormGradients(const Suspect& s) {
  if (s.result() < 1 || !Is16Bit(s.Operand("input"))) return {};
  const int64_t width = s.output.actual.numel();
  const at::Tensor x = s.Operand("input").reshape({-1, width});
  const at::Tensor grad = s.Operand("grad_out").reshape({-1, width});
  const at::Tensor mean = Numbers(s.Operand("mean")).flatten();
  const at::Tensor rstd = Numbers(s.Operand("rstd")).flatten();
  const auto terms = [&](int64_t column) {
    const at::Tensor of_bias = Numbers(grad.select(1, column));
    return s.result() == 2 ? of_bias : of_bias * (Numbers(x.select(1, column)) - mean) * rstd;
  };
  if (!Reproduces(s.output, s.output.actual, terms, OnThreads(x.scalar_type(), 256))) return {};
  return NarrowSum(
      TypeName(x),
      absl::StrCat("PyTorch's CPU kernel adds up the gradients of a layer norm's weight "
                   "and bias in ",
                   TypeName(x), ", so they are inaccurate over many rows."));
}

MaybeKnown ConvolutionGradients(const Suspect& s) {
  const v1::Value* transposed = FindArgument(s.call(), "transposed");
  if (s.result() < 1 || s.output.actual.scalar_type() != at::kFloat ||
      (s.result() == 1 && (transposed == nullptr || transposed->boolean()))) {
    return {};
  }
  const at::Tensor grad = s.Operand("grad_output"), input = s.Operand("input");
  const at::Tensor weight = s.Operand("weight");
  const auto terms = [&](int64_t place) {
    if (s.result() == 2) return grad.select(1, place).flatten();
    const int64_t taps = weight[0][0].numel(), inputs = weight.size(1);
    const int64_t out = place / taps / inputs, groups = input.size(1) / inputs;
    const int64_t group = out / (weight.size(0) / groups);
    // The values of the input that this weight meets, at each position of the output.
    at::Tensor met = input.select(1, group * inputs + place / taps % inputs);
    for (int64_t d = weight.dim() - 1, tap = place % taps; d >= 2; tap /= weight.size(d--)) {
      const int64_t padding = s.Setting("padding", d - 2), stride = s.Setting("stride", d - 2);
      met =
          at::constant_pad_nd(met.transpose(d - 1, -1), {padding, padding})
              .slice(-1, tap % weight.size(d) * s.Setting("dilation", d - 2), std::nullopt, stride)
              .slice(-1, 0, grad.size(d))
              .transpose(d - 1, -1);
    }
    return (Numbers(met) * Numbers(grad.select(1, out))).flatten();
  };
  // Threads share out the batch in ways that are not all tried. The bench's error is no smaller.
  const std::vector<Summation> ways = OnThreads(at::kFloat, 16);
  if (!Reproduces(s.output, s.output.actual, terms, ways) &&
      !(s.output.check.device().relative() <= s.output.check.bench().relative() &&
        Reproduces(s.output, s.output.bench, terms, ways))) {
    return {};
  }
  return NarrowSum("float32",
                   "PyTorch's CPU kernel adds up the gradients of a convolution's weight and bias "
                   "one position after another, so they are inaccurate over a large batch of "
                   "pictures, above all where those have areas of one colour.");
}

// Whether no wrong value is off by more than `bound`.
bool WrongByAtMost(const Suspect& s, const at::Tensor& bound) {
  const Evidence e(s.examination, s.output);
  return s.output.as_bench &&
         (((e.actual - e.expected).abs() <= bound) | ~e.wrong).all().item<bool>();
}

MaybeKnown Rounded(std::string detail, std::string description) {
  return KnownInaccuracy{{v1::CAUSE_REDUCED_PRECISION, std::move(detail)}, std::move(description)};
}

MaybeKnown RunningStatistics(const Suspect& s) {
  const int operand = s.examination.slots()[s.output.slot].operand;
  if (operand < 0 || !Is16Bit(s.output.actual)) return {};
  const at::Tensor sizes =
      Numbers(s.examination.recording().at(operand)).abs() + s.output.expected.abs();
  if (!WrongByAtMost(s, sizes * Info(s.output.check.dtype()).unit_roundoff())) return {};
  return Rounded("the errors are within one rounding of the old values",
                 "With 16-bit buffers, PyTorch's CPU kernel rounds a batch norm's momentum to that "
                 "type, so with a momentum near 1 the wrong share of the old statistics is kept.");
}

MaybeKnown GateGradient(const Suspect& s) {
  const v1::Value* dim = FindArgument(s.call(), "dim");
  if (dim == nullptr || !Is16Bit(s.output.actual)) return {};
  const at::Tensor grad = Numbers(s.Operand("grad_output"));
  const at::Tensor values = Numbers(s.Operand("self")).tensor_split(2, dim->integer())[0];
  const at::Tensor sizes = at::cat({grad * 0, grad * values}, dim->integer()).abs();
  if (!WrongByAtMost(s, sizes * Info(s.output.check.dtype()).unit_roundoff())) return {};
  return Rounded(
      "the errors are within one rounding of the gate",
      "PyTorch's CPU kernel rounds the gate of glu to 16 bits before it takes it from 1, "
      "so the gradient of a gate near 1 is inaccurate.");
}

MaybeKnown LayerNormOfOneElement(const Suspect& s) {
  const v1::Value* shape = FindArgument(s.call(), "normalized_shape");
  const v1::Value* eps = FindArgument(s.call(), "eps");
  const auto one = [](const v1::Value& size) { return size.integer() == 1; };
  if (s.result() != 0 || shape == nullptr || eps == nullptr || !Is16Bit(s.output.actual) ||
      !std::ranges::all_of(shape->list().items(), one)) {
    return {};
  }
  at::Tensor sizes = Numbers(s.Operand("input")).abs() / std::sqrt(eps->real());
  if (const at::Tensor weight = s.Operand("weight"); weight.defined())
    sizes *= Numbers(weight).abs();
  if (!WrongByAtMost(s, sizes * 0x1p-22)) return {};
  return Rounded("the errors are within the float32 rounding of the input over its deviation",
                 "In 16 bits, PyTorch's CPU kernel scales a layer norm's input and mean before it "
                 "subtracts them, so a single element does not become exactly 0.");
}

MaybeKnown HardsigmoidGradient(const Suspect& s) {
  if (s.output.actual.scalar_type() != at::kDouble ||
      !WrongByAtMost(s, s.output.expected.abs() * Info(v1::DTYPE_FLOAT32).unit_roundoff())) {
    return {};
  }
  return Rounded("the errors are within one rounding to float32",
                 "PyTorch's kernel holds the slope of hardsigmoid, 1/6, in float32, so a float64 "
                 "gradient is only as accurate as that.");
}

// A coordinate that is rounded picks another element, so these errors have no bound. They are taken
// for known only if they have none of the patterns of a fault, and the result has not grown:
// picking other elements of the same input cannot make much more of it.
MaybeKnown CoarseCoordinates(const Suspect& s, std::string_view coordinates) {
  const auto& tensors = s.call().tensors();
  const auto narrow = std::ranges::find_if(tensors, [](const v1::Tensor& tensor) {
    return tensor.dtype() == v1::DTYPE_BFLOAT16 || tensor.dtype() == v1::DTYPE_FLOAT16;
  });
  if (narrow == tensors.end() || !s.output.as_bench) return {};
  const Evidence e(s.examination, s.output);
  constexpr double kMostGrowth = 1.5;
  const auto size = [](const at::Tensor& x) { return x.abs().nansum().item<double>(); };
  if (size(e.actual) > kMostGrowth * size(e.expected) || FindLostWrite(e) || FindNonFinite(e) ||
      FindScaleOrOffset(e)) {
    return {};
  }
  const std::string_view type = Info(narrow->dtype()).name;
  return Rounded(absl::StrCat(coordinates, " were worked out in ", type),
                 absl::StrCat("PyTorch's CPU kernel works out ", coordinates, " in ", type,
                              ", which has too few digits for them."));
}

MaybeKnown MatrixExponential(const Suspect& s) {
  if (!Is16Bit(s.output.actual) || !s.output.as_bench ||
      s.output.check.device().non_finite_made() == 0) {
    return {};
  }
  return KnownInaccuracy{
      FindNonFinite(Evidence(s.examination, s.output)).value_or(Diagnosis()),
      "In 16 bits, PyTorch's matrix exponential gives NaN for ordinary matrices."};
}

MaybeKnown SoftMarginOverflow(const Suspect& s) {
  if (s.output.actual.scalar_type() != at::kHalf || !s.output.as_bench) return {};
  const at::Tensor exponents = -Numbers(s.Operand("self")) * Numbers(s.Operand("target"));
  const Evidence e(s.examination, s.output);
  if (!exponents.exp().to(at::kHalf).isinf().any().item<bool>() ||
      e.errors.non_finite_made() == 0 || (e.wrong & e.actual.isfinite()).any().item<bool>()) {
    return {};
  }
  return KnownInaccuracy{FindNonFinite(e).value_or(Diagnosis()),
                         "In float16, PyTorch's soft margin loss holds an exponential in that "
                         "type, which overflows where a margin is below -11."};
}

MaybeKnown GradientAtNan(const Suspect& s) {
  at::Tensor x = s.Operand("self");
  if (!x.defined()) x = s.Operand("self_or_result");
  const Evidence e(s.examination, s.output);
  const at::Tensor other_branch = x.isnan() & ((e.actual == 0) | e.actual.isnan());
  if (s.output.check.device().wrong_count() == 0 || (e.wrong & ~other_branch).any().item<bool>()) {
    return {};
  }
  const bool made = e.errors.non_finite_made() > 0;
  return KnownInaccuracy{{made ? v1::CAUSE_NAN_MADE : v1::CAUSE_NAN_SWALLOWED,
                          absl::StrCat("the gradient became ", made ? "NaN" : "0", " at ",
                                       Counted(e.errors.wrong_count(), "NaN input"))},
                         "At a NaN input, the vector loop of PyTorch's CPU kernel takes another "
                         "branch than its scalar loop does, so the gradient depends on where in "
                         "the tensor the NaN lies."};
}

}  // namespace

MaybeKnown FindKnownInaccuracy(Examination& examination, const Examined& output) try {
  const Suspect s{examination, output};
  if (examination.recording().device_type() != "cpu" || !output.expected.defined() ||
      !s.call().op().name().text().starts_with("aten::")) {
    return {};
  }
  const std::string_view stem = examination.traits().stem();
  if (IsOneOf(stem, {"norm", "linalg_vector_norm"})) return LongNorm(s);
  if (stem == "embedding_dense_backward") return EmbeddingGradient(s);
  if (stem == "convolution_backward") return ConvolutionGradients(s);
  if (stem == "native_layer_norm_backward") return LayerNormGradients(s);
  if (stem == "native_layer_norm") return LayerNormOfOneElement(s);
  if (IsOneOf(stem, {"native_batch_norm", "native_batch_norm_legit", "batch_norm_with_update"})) {
    return RunningStatistics(s);
  }
  if (stem == "glu_backward") return GateGradient(s);
  if (stem == "hardsigmoid_backward") return HardsigmoidGradient(s);
  if (stem.starts_with("soft_margin_loss")) return SoftMarginOverflow(s);
  if (stem.starts_with("grid_sampler_")) return CoarseCoordinates(s, "the pixels' coordinates");
  if (stem == "histc") return CoarseCoordinates(s, "the bins and their counts");
  if (stem == "fractional_max_pool3d") return CoarseCoordinates(s, "the windows' positions");
  if (stem == "linalg_matrix_exp") return MatrixExponential(s);
  if (IsOneOf(stem, {"elu_backward", "hardtanh_backward", "hardswish_backward",
                     "hardshrink_backward", "softshrink_backward", "logit_backward"})) {
    return GradientAtNan(s);
  }
  return {};
} catch (const c10::Error&) {
  return {};  // The finding stands, as one of an unknown kind.
}

}  // namespace probe
