#include "comparator/judge/program/differences.h"

#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/base/quantities.h"
#include "common/record/record.h"
#include "common/record/verdict.h"
#include "comparator/judge/traits.h"
#include "comparator/rules/policy.h"

namespace probe {
namespace {

// Errors that add up at random are allowed this many standard deviations.
constexpr double kDeviations = 8;
// Each value is taken to be off by this many unit roundoffs.
constexpr double kRoundings = 2;
// A test that would pass an error of this share of a typical change proves too little.
constexpr double kCoarsest = 0.25;

// How the loss changes along one step, by the forward's differences and by the gradient.
struct Slopes {
  double by_forward = 0;
  double by_backward = 0;
  double allowed = 0;
  double typical = 0;  // Of that change, over all steps of this size.
};

double Norm(const at::Tensor& tensor) { return tensor.norm().item<double>(); }

Slopes SlopesOf(const Recording& recording, const v1::Part& part, const v1::Value& gradient) {
  const v1::Call& call = recording.call();
  const auto numbers = [&](const v1::Value& value) {
    TORCH_CHECK(value.has_tensor(), "a finite difference lacks a tensor");
    return Numbers(recording.Take(value.tensor()));
  };
  const auto roundoff = [&](const v1::Value& value) {
    return Info(call.tensors(static_cast<int>(value.tensor())).dtype()).unit_roundoff();
  };
  Slopes slopes;
  double variance = 0, bend = 0;
  for (int i = 0; i < call.arguments_size(); ++i) {
    const auto output = [&](int run) -> const v1::Value& {
      TORCH_CHECK(i < part.results(run).value().list().items_size(), "an output is missing");
      return part.results(run).value().list().items(i);
    };
    if (!call.arguments(i).value().has_tensor() || !output(0).has_tensor()) continue;
    const at::Tensor incoming = numbers(call.arguments(i).value());
    const at::Tensor above = numbers(output(0));
    const at::Tensor near = (above - numbers(output(1))) / 2;
    const at::Tensor far = (numbers(output(2)) - numbers(output(3))) / 4;
    // The two differ by the third derivative, which this removes, and by bends and roundings.
    slopes.by_forward += (incoming * (4 * near - far) / 3).sum().item<double>();
    const at::Tensor doubt = incoming * (near - far);
    bend += doubt.sum().item<double>();
    variance += std::pow(Norm(doubt), 2) +
                std::pow(kRoundings * roundoff(output(0)) * Norm(incoming * above), 2);
  }
  double own_rounding = 0;
  if (gradient.has_tensor()) {
    const at::Tensor terms = numbers(gradient) * numbers(part.arguments(1).value());
    slopes.by_backward = terms.sum().item<double>();
    slopes.typical = Norm(terms);
    // A gradient is computed in several steps, and the errors of its elements may agree.
    own_rounding = kRoundings * roundoff(gradient) * slopes.typical +
                   kRoundings * roundoff(part.arguments(1).value()) * Norm(terms) /
                       std::cbrt(roundoff(part.arguments(1).value()));
  }
  slopes.typical = std::max(slopes.typical, std::abs(slopes.by_forward));
  slopes.allowed = kDeviations * std::sqrt(variance + own_rounding * own_rounding) + std::abs(bend);
  return slopes;
}

}  // namespace

std::string GradientName(const v1::Call& call, int input) {
  const v1::Part& forward = *FindPart(call, v1::Part::KIND_FORWARD);
  if (input + 1 < forward.arguments_size() && forward.arguments(input + 1).value().has_tensor()) {
    const uint32_t position = forward.arguments(input + 1).value().tensor();
    const std::string name = UserName(call.tensors(static_cast<int>(position)));
    if (!name.empty()) return "the gradient of " + name;
  }
  return absl::StrCat("the gradient of argument ", input);
}

std::optional<v1::Verdict> JudgeByDifferences(const Recording& recording,
                                              const v1::Policy::Rule& rule) {
  const v1::Call& call = recording.call();
  std::optional<v1::Verdict> verdict;
  for (const v1::Part& part : call.parts()) {
    if (part.kind() != v1::Part::KIND_DIFFERENCE) continue;
    TORCH_CHECK(part.arguments_size() == 2 && part.results_size() == 4 &&
                    static_cast<uint64_t>(part.arguments(0).value().integer()) <
                        static_cast<uint64_t>(call.results_size()),
                "a finite difference is malformed");
    const auto input = static_cast<int>(part.arguments(0).value().integer());
    const v1::Value& gradient = call.results(input);
    if (gradient.has_opaque()) continue;
    const Slopes slopes = SlopesOf(recording, part, gradient);
    const double error = std::abs(slopes.by_forward - slopes.by_backward);
    const std::string name = GradientName(call, input);
    v1::Verdict own;
    own.set_score(error == 0 ? 0 : error / slopes.allowed);
    own.set_outcome(OutcomeFor(own.score(), rule));
    own.set_reference("finite differences of its forward, which the job took");
    own.set_reason("it agrees with a finite difference of its forward");
    if (!std::isfinite(slopes.by_forward + slopes.allowed) ||
        (!IsFinding(own.outcome()) && slopes.allowed > kCoarsest * slopes.typical)) {
      own =
          Skipped(v1::SKIP_OPAQUE,
                  absl::StrCat("a finite difference of its forward is too coarse to check ", name));
    } else if (IsFinding(own.outcome())) {
      own.set_cause(gradient.has_tensor() ? v1::CAUSE_WRONG_DERIVATIVE
                                          : v1::CAUSE_MISSING_GRADIENT);
      own.set_reason(absl::StrCat(name, ": it says that a small step changes the loss by ",
                                  Brief(slopes.by_backward), ", but the forward changes it by ",
                                  Brief(slopes.by_forward), ", give or take ",
                                  Brief(slopes.allowed)));
    }
    if (!verdict || IsWorse(own.outcome(), verdict->outcome()) ||
        (own.outcome() == verdict->outcome() && own.score() > verdict->score())) {
      verdict = std::move(own);
    }
  }
  return verdict;
}

}  // namespace probe
