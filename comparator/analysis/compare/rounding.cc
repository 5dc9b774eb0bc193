#include "comparator/analysis/compare/rounding.h"

#include <algorithm>
#include <cmath>

#include "common/operators/operator_facts.h"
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
  const OperatorFacts facts(call.op().name().text());
  if (facts.Has(Fact::kBounded)) return Conditioning::kBounded;
  if (facts.Has(Fact::kReduction)) return Conditioning::kReduction;
  if (facts.Has(Fact::kProduct)) return Conditioning::kProduct;
  if (facts.Has(Fact::kBends)) {
    return call.phase() == v1::PHASE_BACKWARD ? Conditioning::kContinuous : Conditioning::kBounded;
  }
  if (facts.Has(Fact::kNormalises)) return Conditioning::kNorm;
  if (facts.Has(Fact::kSingular)) return Conditioning::kSingular;
  const bool moves = ValueRoleOf(call.op().name().text()) != ValueRole::kComputes;
  return moves ? Conditioning::kReduction : Conditioning::kContinuous;
}

bool DrawsRandomNumbers(const v1::Call& call) {
  return HasFact(call.op().name().text(), Fact::kDrawsRandomNumbers);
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
