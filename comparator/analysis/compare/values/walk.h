// Judges the paired values of one step, each on the errors of those that it was computed from.
#pragma once

#include <deque>
#include <vector>

#include "comparator/analysis/compare/values/allowance.h"
#include "comparator/analysis/compare/values/updates.h"

namespace probe::compare {

// What the values of earlier steps leave to later ones.
struct ValueHistory {
  // The greatest relative error that was put down to rounding, in an activation or a matrix.
  double noise = 0;
  bool trained = false;
};

struct JudgedValue {
  enum class Standing : char {
    kAgrees,
    kSuspect,    // It differs, and nothing that it was computed from does.
    kInherited,  // It differs, and so does something that it was computed from.
    kHarmless,   // It is a suspect, and what was computed from it agrees.
  };

  const Difference& difference() const { return measured.measurement.difference; }

  const ValuePair* pair = nullptr;
  MeasuredPair measured;
  Judgement judgement;
  Standing standing = Standing::kAgrees;
  // The latest value that it was computed from, if any, and the greatest error among all those.
  const JudgedValue* source = nullptr;
  double input_error = 0;

  // The rest is for a suspect. Its error is rounding, and too large to pass over.
  bool large_rounding = false;
  // For a buffer that was rounded, the value that shows the harm.
  const JudgedValue* harmed = nullptr;
  // Random numbers went into it that no value has shown to be the same in both runs.
  bool after_draw = false;
  // `measured` is of what the optimizer added to the weight, and not of the weight.
  bool of_update = false;
};

struct WalkedValues {
  std::deque<JudgedValue> values;  // In the order of Schedule. They point at each other.
  std::vector<const ValuePair*> ambiguous;
  // The first value that differs at positions which no loss reads, if any does.
  const ValuePair* padded = nullptr;
  std::vector<double> scales;  // As in ValueMeter.
  UpdateTally updates;
  ValueHistory history;  // With this step.
};

// `pairs` are those of the two runs, and must outlive the result.
absl::StatusOr<WalkedValues> WalkValues(const RunValues& reference,
                                        const std::vector<ValuePair>& pairs,
                                        const v1::CompareOptions& options, int64_t most_bytes,
                                        const ValueHistory& history);

}  // namespace probe::compare
