// Measures an output against its reference. docs/verdicts.md explains the scores.
#pragma once

#include <cmath>
#include <cstdint>

#include "probe/v1/verdict.pb.h"

namespace probe {

// Adjacent elements of one type.
struct Elements {
  v1::DType dtype = v1::DTYPE_UNSPECIFIED;
  const void* data = nullptr;
  int64_t count = 0;
};

// What each number of a floating output may be off by, beyond the rounding to its own type. A
// complex element is two numbers.
struct Allowance {
  // The noise of a sound kernel: `relative` times the reference, plus `noise[i]` unless that is
  // null.
  double relative = 0;
  const double* noise = nullptr;
  // The user's own tolerance, taken off each error first.
  double atol = 0;
  double rtol = 0;
  // A NaN may stand for an infinity and the reverse, as they do when a sum overflows.
  bool any_non_finite = false;
  // Ignore the above: only the correctly rounded reference will do.
  bool exact = false;
};

// What an allowance comes to for one number.
struct Bounds {
  double allowed = 0;   // The largest error that passes.
  double forgiven = 0;  // Not counted toward the overall and bias scores.
  double typical = 0;   // The scale of those two.
};

Bounds BoundsAt(v1::DType dtype, const Allowance& allowance, double expected, int64_t index);

// `actual` is floating, and `expected` has one number for each of its own. Unless `wrong` is null,
// it gets one byte for each: 1 if that number is beyond its allowance. It stops early, with
// the figures so far, once some number scores more than `enough`.
v1::Errors Measure(const Elements& actual, const double* expected, const Allowance& allowance,
                   uint8_t* wrong = nullptr, double enough = INFINITY);

// For integers and bools. `expected` has the type and count of `actual`.
v1::Errors MeasureDiscrete(const Elements& actual, const void* expected);

}  // namespace probe
