// How far rounding can take a value of two different programs apart. docs/compare.md states the
// rule. Unlike that of rounding.h, it knows nothing of the calls that led to the value.
#pragma once

#include "comparator/analysis/compare/rounding.h"

namespace probe::compare {

// An error of the first step's forward pass that is too large to pass for noise, whatever its
// cause.
inline constexpr double kLargeRounding = 0.125;

struct ValueOrigin {
  enum class Stage : char {
    kHeld,  // A weight or a buffer that the step began with.
    kForward,
    kBackward,  // A gradient, of an activation or of a parameter.
    kUpdate,    // What the optimizer adds to a weight, or keeps as its state.
  };

  Stage stage = Stage::kForward;
  // The greatest relative error among the compared values that it was computed from.
  double input_error = 0;
  // The coarsest unit roundoff that either run has used so far.
  double roundoff = 0;
  // It depends on an index or a mask that rounding may have changed.
  bool may_flip = false;
  // It is a gradient, and the forward pass may have a call whose gradient jumps.
  bool may_jump = true;
  // The norm of the terms that it is a sum of, which may cancel. For an update, that of the weight.
  double scale = 0;

  // The next three are for kHeld. The runs keep it in different dtypes.
  bool converted = false;
  // The optimizer has stepped on gradients that differ by rounding.
  bool drifted = false;
  bool matrix = true;
};

Judgement JudgeValue(const Difference& difference, const ValueOrigin& origin);

// The tested value is `slope` times the reference's, plus a `residual` error that is unrelated to
// it.
struct Lean {
  double slope = 1;
  double residual = 0;  // Relative.
};

// Rounding errs in both directions, so a lean shows a wrong factor that is far smaller than what
// JudgeValue must allow. `earlier` is how far from 1 the slopes of the values that it comes from
// are.
Judgement JudgeLean(const Lean& lean, double roundoff, double earlier);

}  // namespace probe::compare
