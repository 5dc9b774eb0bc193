// Compares each output of a deterministic call with the reference and the bench.
#pragma once

#include <optional>
#include <vector>

#include "comparator/judge/reference.h"
#include "comparator/judge/tolerance.h"
#include "comparator/rules/staged_allowance.h"

namespace probe {

// One output, and what became of it. The tensors are plain, and undefined where there is none.
struct Examined {
  size_t slot = 0;
  at::Tensor actual;
  at::Tensor bench;
  // From Numbers for a floating output, and of the output's own type otherwise. Undefined if the
  // shapes disagree.
  at::Tensor expected;
  Tolerance tolerance;
  bool exact = false;     // No error at all was allowed.
  bool as_bench = false;  // `actual` and `bench` have the same bits.
  // It is not compared: `actual`, `bench` and `expected` all hold zeros there.
  std::optional<UnwrittenPart> unwritten;
  double allowed_lean = 0;  // Set if the lean is what it fails by; see lean.h.
  v1::OutputCheck check;
};

class Examination {
 public:
  // Does all the work. Throws CannotJudge, or what the reference throws. The arguments must outlive
  // this. See SlotsOf for `first_item`.
  Examination(const Recording& recording, const Traits& traits, const v1::Policy::Rule& rule,
              const Extensions& extensions, c10::Device bench, int first_item);

  const Recording& recording() const { return recording_; }
  const Traits& traits() const { return traits_; }
  const std::vector<Slot>& slots() const { return slots_; }
  const Reference& reference() const { return reference_; }
  ToleranceModel& model() { return *model_; }
  // Without the slots that are left unspecified.
  const std::vector<Examined>& outputs() const { return outputs_; }

 private:
  void AddSlotsForHiddenWrites(int first_item);
  bool SameBackend() const;
  void RunBench(const Extensions& extensions);
  void Examine(Examined& output, const at::Tensor& expected);
  StagedCase StagedCaseOf(const Examined& output) const;
  void ExamineFloating(Examined& output);
  void ExamineLean(Examined& output, const at::Tensor& exact);
  void ExamineDiscrete(Examined& output);
  const std::optional<Outputs>& InOtherWidth();
  void ApplyStandard(Examined& output) const;

  const Recording& recording_;
  const Traits& traits_;
  const v1::Policy::Rule& rule_;
  const c10::Device bench_device_;
  const Meaning* const meaning_;  // May be null.
  std::vector<Slot> slots_;
  Reference reference_;
  std::optional<ToleranceModel> model_;
  std::optional<Outputs> bench_;
  bool tried_other_width_ = false;
  std::optional<Outputs> other_width_;
  std::vector<Examined> outputs_;
};

}  // namespace probe
