// Imitates the rounding of a kernel's intermediate results, inside a run of the reference.
#pragma once

#include <random>
#include <string_view>

#include <ATen/core/Tensor.h>

namespace probe {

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
  };

  // `random` must outlive this. They do not nest.
  IntermediateNoise(const Options& options, std::mt19937_64& random);
  ~IntermediateNoise();
  IntermediateNoise(const IntermediateNoise&) = delete;
  IntermediateNoise& operator=(const IntermediateNoise&) = delete;

 private:
  struct Hook;

  void Round(const at::Tensor& result);
  void Drift(const at::Tensor& result, const at::Tensor& terms, std::vector<int64_t> dims,
             bool mean);

  const Options options_;
  std::mt19937_64& random_;
};

}  // namespace probe
