// What kind of computation a call is: the facts of its operator (operator_table.h), together with
// torch's tags and the call's arguments. They are facts of the mathematics, not tolerances.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "common/operators/operator_facts.h"
#include "comparator/judge/invocation.h"

namespace probe {

// The same for the operators that lead from a program's inputs to one of its values.
struct Chain {
  // Adds the operators of `other`, whose value is used in a computation.
  void Join(const Chain& other);
  bool operator==(const Chain&) const = default;
  // Whether it rounds to 16 bits, and no operator may do so inside itself, where that is not seen.
  bool RoundsOnlyBetweenOperators() const;

  // The floating type with the fewest digits that a value on the way is rounded to.
  v1::DType narrowest = v1::DTYPE_FLOAT64;
  int64_t reduction_length = 1;
  bool exact = true;
  bool matmul = false;
  bool convolution = false;
  bool scatters_sums = false;
  // The job ran these very operators, so it is known where it may round. Otherwise it reached the
  // value in a way of its own, as a hand-written backward does.
  bool as_written = true;
  // Any value is right where the reference is not finite. That holds for a gradient, and for memory
  // that nothing has written, which the interpreter fills with NaN or with integer zeros.
  bool may_stay_finite = false;
};

// Of two floating types, the one with fewer digits. Any other type counts as float64.
v1::DType Narrower(v1::DType a, v1::DType b);

struct Traits {
  // Both must outlive this. With `of_program`, the call stands for a program.
  explicit Traits(const v1::Call& call, const Chain* of_program = nullptr);

  // For a call that several ranks computed between them, and with `partial` from or to values that
  // are yet to be reduced.
  void AllowForRanks(const v1::Call& call, bool partial);

  std::string_view stem() const { return facts.stem(); }

  OperatorFacts facts;
  // Each result is a copy of an input or a constant, or follows from one with no rounding.
  bool exact = false;
  bool pointwise = false;
  // Pointwise, and made of operations that are accurate at any scale.
  bool arithmetic = false;
  // Its usual formulas lose relative accuracy where it flattens out toward zero.
  bool activation = false;
  // Which precision flags govern it.
  bool matmul = false;
  bool convolution = false;
  bool recurrent = false;
  bool attention = false;
  // Each result is a sum of products of inputs, with no other coefficient than alpha and beta.
  bool sum_of_products = false;
  // Each result is a sum, so that its accumulator is all that could round more than once.
  bool accumulates = false;
  // See OperatorFacts::IsStaged.
  bool staged = false;

  // The job may have rounded its operands in another way than the recording has them.
  bool reduces_partials = false;

  // The most terms that are summed into one result; 1 if none are.
  int64_t reduction_length = 1;

  const Chain* chain = nullptr;
  bool follows_chain() const { return chain != nullptr && chain->as_written; }
};

// Whether the slot is scratch space, was not asked for, or is not unique, and so goes unchecked.
bool IsUnspecified(const v1::Call& call, const Slot& slot);

// The end of a result that the kernel leaves as it found it: from `first` on, along `dim`.
struct UnwrittenPart {
  int64_t dim = 0;
  int64_t first = 0;

  at::Tensor Of(const at::Tensor& result) const { return result.slice(dim, first); }
};

// Only `_grouped_mm` has one: the rows or columns past its last offset.
std::optional<UnwrittenPart> FindUnwrittenPart(const Recording& recording, const Traits& traits);

// Whether the result depends on a random draw.
bool IsRandom(const v1::Call& call);

// Throws CannotJudge if the call must not be run, or if running it could prove nothing.
void RequireReplayable(const v1::Call& call);

}  // namespace probe
