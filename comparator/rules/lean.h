// Measures whether the errors of a 16-bit program lean away from zero or toward it.
//
// The allowance of each element has to cover several roundings, and so hides an error of 1% in all
// of them. But roundings to nearest cancel in a sum over the elements, and such an error does not.
#pragma once

#include "comparator/rules/errors.h"

namespace probe {

// Both are shares of the summed sizes of the expected values.
struct Lean {
  // The sum of the errors, each counted as positive if it points away from zero.
  double outward = 0;
  // The standard deviation of that sum, were the errors independent.
  double deviation = 0;
};

// `actual` is floating, and `expected` has one number for each of its own. Numbers that are not
// finite, or are as huge as a mask's or near the underflow of float32, are left out.
Lean MeasureLean(const Elements& actual, const double* expected);

// The lean that has a score of 1. `roundoff` is that of the program's narrowest type, and
// `of_roundings` the greatest lean that its own roundings have been seen to cause, as that of a
// scale does that all elements share.
double AllowedLean(const Lean& lean, double roundoff, double of_roundings);

}  // namespace probe
