#include "comparator/analysis/compare/rounding.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/operators/value_roles.h"
#include "common/record/dtype.h"

namespace probe::compare {
namespace {

constexpr double kSingle = 0x1p-24;
// What a well-conditioned call may multiply an error by; its backward pass multiplies two.
constexpr double kGain = 6;
// Of the square root of an error. An error e changes the sign of a share e of the elements, which
// makes an error of sqrt(e) at a step or a root.
constexpr double kRootGain = 3;
// In unit roundoffs: both runs round their operands and their result.
constexpr double kRoundings = 2;

// "layernorm" for "aten::native_layer_norm_backward", "Functional.layer_norm" and "ln.LayerNorm".
std::string StemOf(const v1::Call& call) {
  std::string stem;
  for (const char c : BareName(call.op().name().text())) {
    if (c != '_') stem += absl::ascii_tolower(c);
  }
  std::string_view rest = absl::StripSuffix(absl::StripPrefix(stem, "native"), "backward");
  if (rest.size() > 2 && rest.ends_with('d') && absl::ascii_isdigit(rest[rest.size() - 2])) {
    rest.remove_suffix(2);
  }
  return std::string(rest);
}

const absl::flat_hash_map<std::string_view, Conditioning>& KnownStems() {
  static const auto* const known = [] {
    auto* stems = new absl::flat_hash_map<std::string_view, Conditioning>;
    const auto add = [&](Conditioning kind, std::initializer_list<std::string_view> names) {
      for (const std::string_view name : names) stems->emplace(name, kind);
    };
    add(Conditioning::kBounded, {"add",  "iadd", "radd",    "sub",      "isub",
                                 "rsub", "neg",  "lerp",    "addcmul",  "gelu",
                                 "silu", "tanh", "sigmoid", "softplus", "sin",
                                 "cos",  "erf",  "dropout", "identity", "localscalardense",
                                 "item"});
    add(Conditioning::kReduction, {"sum", "mean", "cumsum", "norm", "linalgvectornorm", "avgpool",
                                   "adaptiveavgpool", "embedding", "embeddingdense", "indexadd"});
    add(Conditioning::kProduct, {"mul", "imul", "rmul", "linear", "matmul", "mm", "bmm", "addmm",
                                 "baddbmm", "mv", "dot", "conv", "convtranspose", "convolution"});
    add(Conditioning::kSingular,
        {"div",        "idiv",         "truediv",     "itruediv",   "rtruediv", "rdiv",
         "truedivide", "divide",       "addcdiv",     "reciprocal", "rsqrt",    "log",
         "log2",       "log10",        "log1p",       "logit",      "pow",      "rpow",
         "tan",        "atan2",        "angle",       "sign",       "sgn",      "round",
         "floor",      "ceil",         "trunc",       "frac",       "fmod",     "mod",
         "remainder",  "floordiv",     "floordivide", "normalize",  "inverse",  "cholesky",
         "svd",        "qr",           "det",         "bernoulli",  "poisson",  "heaviside",
         "histc",      "gumbelsoftmax"});
    return stems;
  }();
  return *known;
}

double Typical(const Difference& tensor) { return tensor.norm / std::sqrt(tensor.count); }

// The norm that the result would have if its terms had random signs.
double ScaleOfTerms(const Difference& result, const Computation& computation) {
  if (computation.inputs.empty()) return 0;
  const Difference& first = *computation.inputs[0];
  if (computation.backward) return first.norm;
  // A normalisation also returns its means, which are sums that cancel.
  if (computation.conditioning == Conditioning::kNorm && result.count < first.count) {
    return Typical(first) * std::sqrt(result.count);
  }
  const Difference *largest = nullptr, *second = nullptr;
  double greatest_norm = 0;
  for (const Difference* input : computation.inputs) {
    greatest_norm = std::max(greatest_norm, input->norm);
    if (largest == nullptr || input->count > largest->count) std::swap(input, largest);
    if (input != nullptr && (second == nullptr || input->count > second->count)) second = input;
  }
  if (computation.conditioning <= Conditioning::kReduction) return greatest_norm;
  if (computation.conditioning != Conditioning::kProduct || second == nullptr) return 0;
  const double terms = std::sqrt(largest->count * second->count / result.count);
  const double summed = computation.terms > 1 ? std::max(terms, 1.0) : 1;
  return std::sqrt(result.count * summed) * Typical(*largest) * Typical(*second);
}

// Subtracting the mean leaves errors as they were, beside smaller values.
double Centring(const Computation& computation) {
  if (computation.conditioning != Conditioning::kNorm || computation.inputs.empty()) return 1;
  const Difference& input = *computation.inputs[0];
  const double square = Typical(input) * Typical(input);
  const double variance = std::max(square - input.mean * input.mean, kSingle * square);
  return variance > 0 ? square / variance : 1;
}

}  // namespace

Conditioning ConditioningOf(const v1::Call& call) {
  const std::string stem = StemOf(call);
  if (const auto known = KnownStems().find(stem); known != KnownStems().end()) return known->second;
  // These bend, so their gradients jump.
  if (IsOneOf(stem, {"relu", "leakyrelu", "abs", "clamp", "maxpool"})) {
    return call.phase() == v1::PHASE_BACKWARD ? Conditioning::kContinuous : Conditioning::kBounded;
  }
  if (stem.ends_with("norm")) return Conditioning::kNorm;
  if (stem.starts_with("linalg") || stem.starts_with("fused") || absl::StrContains(stem, "quant")) {
    return Conditioning::kSingular;
  }
  const bool moves = ValueRoleOf(call.op().name().text()) != ValueRole::kComputes;
  return moves ? Conditioning::kReduction : Conditioning::kContinuous;
}

bool DrawsRandomNumbers(const v1::Call& call) {
  const std::string stem = StemOf(call);
  return stem.starts_with("rand") || absl::StrContains(stem, "dropout") ||
         IsOneOf(stem, {"normal", "uniform", "bernoulli", "multinomial", "poisson", "exponential",
                        "cauchy", "geometric", "lognormal", "gumbelsoftmax", "rrelu"});
}

double DeclaredRoundoff(const v1::Call& call) {
  const v1::Precision& flags = call.precision();
  const auto operands = std::max({flags.matmul(), flags.convolution(), flags.rnn()});
  const DTypeInfo& cast = Info(flags.autocast());
  return std::max(cast.floating() ? cast.unit_roundoff() : 0,
                  operands == v1::Precision::FLOAT32_BFLOAT16 ? 0x1p-8
                  : operands == v1::Precision::FLOAT32_TF32   ? 0x1p-10
                                                              : 0);
}

Judgement Judge(const Difference& result, const Computation& computation) {
  const double scale =
      std::max({result.norm, computation.least_scale, ScaleOfTerms(result, computation)});
  const bool smooth = computation.conditioning < Conditioning::kContinuous;
  const double input_error = computation.input_error;
  const double root = std::sqrt(std::max(result.count, 1.0));
  const double centring = Centring(computation);
  const double stages = smooth && !computation.backward ? 1 : smooth ? 1.5 : 4;

  // Sums are held in float32, or in float64 for a call wholly in that. The errors of a few elements
  // say little about the typical one, so more is allowed them.
  const double arithmetic = std::min(computation.roundoff, kSingle);
  double allowed =
      stages * centring * arithmetic * (4 + std::sqrt(computation.terms)) * (1 + 16 / root);
  // Equal operands round alike, so then only the result's own size counts.
  const bool own_size = input_error == 0 && scale > 0 && computation.roundoff == result.roundoff &&
                        computation.conditioning != Conditioning::kProduct && !computation.mixed;
  allowed += kRoundings * std::min(stages, computation.mixed ? 4.0 : 1.25) * computation.roundoff *
             (1 + 2 / root) * (own_size ? result.norm / scale : std::sqrt(centring));
  if (scale > 0) allowed += result.underflow / scale;
  if (input_error > 0) {
    const double gain =
        kGain * std::sqrt(centring) * (computation.backward ? 2 : 1) * (1 + 4 / root);
    const double rough = kRootGain * std::sqrt(input_error) * (1 + 4 / root);
    allowed += smooth ? std::min(gain * input_error, rough * std::sqrt(centring)) : rough;
    // A few elements may be wholly different.
    if (!smooth && computation.backward) allowed += 3 / root;
    if (computation.conditioning == Conditioning::kSingular) allowed = INFINITY;
  }
  const bool worst_counts = smooth || input_error == 0;
  return {worst_counts ? result.Relative(scale) : result.Overall(scale),
          result.non_finite_differ ? std::min(allowed, 1.0) : allowed};
}

}  // namespace probe::compare
