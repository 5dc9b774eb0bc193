// How far rounding can take the results of one call apart. docs/compare.md states the model.
#pragma once

#include <span>
#include <string_view>

#include "comparator/analysis/compare/difference.h"

namespace probe::compare {

// How a call passes on the errors of its inputs.
enum class Conditioning {
  kBounded,     // An error grows by a small factor at most, beside the inputs' size.
  kReduction,   // Likewise, over a sum.
  kProduct,     // Likewise, beside the size of the products that it sums.
  kNorm,        // It divides by its input's spread.
  kContinuous,  // Nothing more is known.
  kSingular,    // The least error can become any.
};

// By the name of an operator, an API or a module's class, in either direction.
Conditioning ConditioningOf(const v1::Call& call);
// Whether the call draws random numbers.
bool DrawsRandomNumbers(const v1::Call& call);

// The coarsest unit roundoff that the call's precision flags allow; 0 if they allow none.
double DeclaredRoundoff(const v1::Call& call);

// What is known of the arithmetic that led to one tensor.
struct Computation {
  Conditioning conditioning = Conditioning::kContinuous;
  // It is a gradient, so a change of sign in the forward pass can switch an element on or off.
  bool backward = false;
  // The floating inputs, in order.
  std::span<const Difference* const> inputs;
  // The most terms in one sum.
  double terms = 1;
  // The unit roundoff of the coarsest type that may have held a value on the way.
  double roundoff = 0;
  // The runs do not round at the same places: their dtypes or their precision flags differ.
  bool mixed = false;
  // The greatest relative error among the inputs; 0 if they are identical.
  double input_error = 0;
  // Errors count beside this norm at the least.
  double least_scale = 0;
};

struct Judgement {
  // Both are relative to the size of the terms that the result came from, which is more than its
  // own size where they cancel.
  double error = 0;
  double allowed = 0;

  bool rounding() const { return !(error > allowed); }
};

Judgement Judge(const Difference& result, const Computation& computation);

}  // namespace probe::compare
