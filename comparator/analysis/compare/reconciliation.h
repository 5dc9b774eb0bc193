// Decides which differences between two runs' calls are findings, in the light of their values.
#pragma once

#include <optional>
#include <vector>

#include "comparator/analysis/compare/divergences.h"
#include "comparator/analysis/compare/values/value_pass.h"

namespace probe::compare {

// Give it the steps in order. docs/compare.md states the rules. Not thread-safe.
class Reconciler {
 public:
  // With `exact`, every difference between the calls is a finding.
  explicit Reconciler(bool exact) : exact_(exact) {}

  // `calls` come earliest first. `values` is unset if the step was not compared by its values.
  // `other_layout` says that the jobs have different numbers of ranks.
  void Add(std::vector<CallFinding> calls, const std::optional<ValueOutcome>& values,
           bool other_layout);

  void CountUnlisted(const Divergences& step) { findings_.CountUnlisted(step); }

  // The runs' values have parted, so later steps can say nothing more about them.
  bool parted() const { return parted_; }

  // Adds the findings, the harmless differences, and a gap for what could be neither.
  void Finish(v1::CompareSummary& summary) const;

 private:
  void AddFinding(const std::string& kind, const v1::Divergence& finding);
  // The calls of two layouts differ anyway, so there most differences are only a gap.
  void AddByCalls(const std::vector<CallFinding>& calls, bool other_layout);
  void AddByValues(const std::vector<CallFinding>& calls, const ValueOutcome& values);

  const bool exact_;
  Divergences findings_;
  Divergences harmless_;
  v1::Completeness gaps_;
  bool agreed_ = false;  // The values of some step did.
  bool parted_ = false;
  // The calls' differences are mostly harmless ones, which no value can tell from the rest now.
  bool calls_mislead_ = false;
};

}  // namespace probe::compare
