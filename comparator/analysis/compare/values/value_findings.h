// Words the values that differ as findings: which value, in which module, and why.
#pragma once

#include <string>
#include <vector>

#include "comparator/analysis/compare/records.h"
#include "comparator/analysis/compare/values/walk.h"

namespace probe::compare {

struct ValueFinding {
  // Findings of one kind are counted together.
  std::string kind;
  v1::Divergence finding;
  // It is about a buffer, which the calls that use it seldom name.
  bool of_buffer = false;
  bool after_draw = false;  // As in JudgedValue.
};

// "the output of layers.0.mlp", "the gradient of head.weight".
std::string ValueText(const ValueKey& key);

class ValueDescriber {
 public:
  // The arguments must outlive this object.
  ValueDescriber(RunSource& tested, RunSource& reference, const Scope& scope, int64_t most_bytes)
      : tested_(tested), reference_(reference), scope_(scope), most_bytes_(most_bytes) {}

  // Those of the suspects or of the harmless values, in order, with repeats counted.
  absl::StatusOr<std::vector<ValueFinding>> Describe(const WalkedValues& walked,
                                                     JudgedValue::Standing standing);

 private:
  absl::StatusOr<ValueFinding> DescribeOne(const WalkedValues& walked, const JudgedValue& value);
  absl::Status PlaceActivation(const JudgedValue& value, v1::Divergence& finding);

  RunSource& tested_;
  RunSource& reference_;
  const Scope& scope_;
  const int64_t most_bytes_;
  int explained_ = 0;
};

// Findings that no single pair of values shows: updates that were lost to rounding, and a parameter
// that has a gradient in only one run.
absl::StatusOr<std::vector<ValueFinding>> FindingsOfStep(const RunValues& tested,
                                                         const RunValues& reference,
                                                         const WalkedValues& walked);

}  // namespace probe::compare
