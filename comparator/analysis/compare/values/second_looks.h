// Looks again at a value that has been judged, where the size of its error may mislead.
#pragma once

#include <vector>

#include "comparator/analysis/compare/values/walk.h"

namespace probe::compare {

// Each method may change the value's measurement and its judgement. Give it the values of one step
// in order. Not thread-safe.
class SecondLooks {
 public:
  // The arguments must outlive this object.
  SecondLooks(const std::vector<ValuePair>& pairs, ValueMeter& meter)
      : pairs_(pairs), meter_(meter) {}

  // For a forward activation that differs. Judges it without the positions at which it does, if no
  // loss reads those.
  absl::Status PastPadding(JudgedValue& value, const ValueOrigin& origin);

  // A mixture of experts sorts its tokens by expert, so one choice that rounding has changed moves
  // many rows. Judges such a value by its statistics, and returns whether it has.
  static bool PastOrder(JudgedValue& value, const ValueOrigin& origin);

  // For a value that passes as rounding. Turns the judgement against it if it is too large or too
  // small throughout. `earlier` is as in JudgeLean.
  absl::Status ForLean(JudgedValue& value, const ValueOrigin& origin, double earlier);

  // The first value in which PastPadding has left positions out, or null.
  const ValuePair* padded() const { return padded_; }

 private:
  const std::vector<ValuePair>& pairs_;
  ValueMeter& meter_;
  const ValuePair* padded_ = nullptr;
  bool seen_backward_ = false;
};

}  // namespace probe::compare
