#include "comparator/analysis/compare/values/allowance.h"

#include <algorithm>
#include <cmath>

namespace probe::compare {
namespace {

using Stage = ValueOrigin::Stage;

constexpr double kFloat32Roundoff = 0x1p-24;
// What the calls between two values may multiply a small error by, while no element switches.
constexpr double kSmoothGain = 256;
// An error e switches a share e of the elements on or off, which makes an error of sqrt(e).
constexpr double kSwitchGain = 3;
// The error of fewer elements says little about the typical one, as when a sum happens to cancel.
constexpr double kFewValues = 16;
// A sum that cancels, and that a whole tensor is then divided by, can make a smaller lean.
constexpr double kLeastLean = 0.005;

Judgement JudgeHeld(const Difference& difference, const ValueOrigin& origin, double noise) {
  if (origin.drifted && !difference.non_finite_differ) {
    // Adam takes a full step for a gradient that is only noise, as those of many biases are.
    return {difference.Overall(), origin.matrix ? kSwitchGain * std::sqrt(noise) : INFINITY};
  }
  const double unit =
      origin.converted ? difference.roundoff : std::min(difference.roundoff, kFloat32Roundoff);
  const double underflow = difference.norm > 0 ? difference.underflow / difference.norm : 0;
  return {std::max(difference.Relative(), difference.sum_error / 16), 2 * unit + underflow};
}

// Whether about one element in a hundred, and at most about four, carry the whole error. An error
// in all elements has a largest one too, but that is a smaller share of it.
bool IsInFewElements(const Difference& difference) {
  const double elements = std::clamp(difference.count / 100, 1.1, 4.0);
  return difference.count >= kFewValues &&
         difference.error <= std::sqrt(elements) * difference.peak_error;
}

}  // namespace

Judgement JudgeValue(const Difference& difference, const ValueOrigin& origin) {
  if (difference.identical) return {};
  if (difference.discrete) return {1, origin.may_flip ? 1.0 : 0};
  const double roundoff = std::max(origin.roundoff, difference.roundoff);
  // Long sums in float32 lose a few bits, whatever the operands' type.
  const double noise =
      std::max({origin.input_error, roundoff, 8 * std::min(roundoff, kFloat32Roundoff)});
  if (origin.stage == Stage::kHeld) return JudgeHeld(difference, origin, noise);

  const bool by_elements = difference.basis == Difference::Basis::kElements;
  const bool smooth = !origin.may_flip && (origin.stage == Stage::kForward ||
                                           (origin.stage == Stage::kBackward && !origin.may_jump));
  double allowed = (origin.stage == Stage::kUpdate ? 2 : 1) * kSwitchGain * std::sqrt(noise);
  if (smooth && difference.count >= kFewValues) allowed = std::min(allowed, kSmoothGain * noise);
  // A single element that switches is a larger share of a small tensor than the square root says.
  if (!smooth && by_elements && IsInFewElements(difference)) {
    allowed += 6 / std::sqrt(difference.count);
  }
  if (difference.norm > 0) {
    const double unit = origin.stage == Stage::kUpdate ? difference.roundoff : noise;
    allowed += (4 * unit * origin.scale + difference.underflow) / difference.norm;
  }
  return {smooth ? difference.Relative() : difference.Overall(),
          difference.non_finite_differ ? std::min(allowed, 1.0) : allowed};
}

Judgement JudgeLean(const Lean& lean, double roundoff, double earlier) {
  // Each constant that a run rounds is a factor of its own, and a product has those of both sides.
  const double allowed = std::max(3 * roundoff, kLeastLean) + 2 * earlier;
  return {std::abs(lean.slope - 1), std::max(allowed, lean.residual)};
}

}  // namespace probe::compare
