// Imitates the rounding of a kernel's intermediate results, inside a run of the reference.
#pragma once

#include <random>
#include <string_view>

#include <ATen/core/Tensor.h>

#include "probe/v1/record.pb.h"

namespace probe {

// Multiplies each real number in `value` by up to 1 + step. Whole numbers are left alone: they are
// exact, and often select a branch.
void Perturb(v1::Value& value, double step, std::mt19937_64& random);

// While one exists, the float64 result of each operator on the calling thread that has to round is
// moved a little, before the next operator reads it. In `g - logp.exp() * g.sum()` four are moved.
//
// That covers probe's formulas, users' references, and those of torch's kernels that are built from
// other operators. The inside of a fused kernel cannot be seen, so a fused kernel whose
// intermediate results cancel needs a formula.
class IntermediateNoise {
 public:
  struct Options {
    // The most that a result moves by, relative to its size.
    double step = 0;
    // How far a sum moves for each unit roundoff that its accumulator may drift by. 0: no further
    // than any other result.
    double drift_step = 0;
    // The unit roundoff of that accumulator.
    double roundoff = 0;
    // How far a value of a program moves where the job may round it to a 16-bit type, for each unit
    // roundoff of that type; and how far its constants move.
    double narrow_step = 0;
    double constant_step = 0;
  };

  // `random` must outlive this. They do not nest.
  IntermediateNoise(const Options& options, std::mt19937_64& random);
  ~IntermediateNoise();
  IntermediateNoise(const IntermediateNoise&) = delete;
  IntermediateNoise& operator=(const IntermediateNoise&) = delete;

  // Whether the calling thread has one.
  static bool Present();

  // For a program, whose interpreter knows more than the operators show. They do nothing on a
  // thread that has no IntermediateNoise.
  //
  // The job may round `value` to a type with this unit roundoff. It must not be a view of another.
  static void MayRound(const at::Tensor& value, double roundoff);
  // The job holds the numbers in `constant` in float32.
  static void MoveConstant(v1::Value& constant);
  // A copy of `value` whose zeros lie just to one side of zero or the other. Where a function bends
  // at zero, a backward may take the slope of either side.
  static at::Tensor OffZero(const at::Tensor& value);

 private:
  struct Hook;

  void Round(const at::Tensor& result);
  void Drift(const at::Tensor& result, const at::Tensor& terms, std::vector<int64_t> dims,
             bool mean);

  const Options options_;
  std::mt19937_64& random_;
};

}  // namespace probe
