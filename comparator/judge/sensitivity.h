// How ill-conditioned each output of a call is.
#pragma once

#include <random>
#include <vector>

#include "comparator/judge/intermediate_noise.h"
#include "comparator/judge/reference.h"

namespace probe {

// Estimates, for each element of each output, how far it moves when every input moves by a small
// relative amount, per unit of that amount. For a sum this is the norm of its terms, so it is large
// against the result exactly where there is cancellation.
//
// The reference's intermediate results are moved too, by less. Moving the inputs alone misses one
// that cancels against a constant or against the same input, as p does in g - p * g when p is
// nearly 1: the result then hardly depends on the inputs, and yet has the rounding error of p.
//
// The estimate starts at zero and only grows. It is refined on demand, since most calls pass
// without it. The same call always gets the same estimates.
class Sensitivity {
 public:
  // `roundoff` is the size of the rounding errors in question. The steps of `intermediate` are
  // multiples of how far the inputs move. The references must outlive this.
  Sensitivity(const Reference& reference, const Traits& traits, const std::vector<Slot>& slots,
              double roundoff, const IntermediateNoise::Options& intermediate);

  // Runs the reference some more, unless the estimate is complete.
  void Refine();
  // Whether any of the random samples has been taken, and whether all have.
  bool sampled() const { return samples_ > 0; }
  bool complete() const;

  // float64, of the output's shape. Undefined while it is zero. For a program's integer or bool
  // output it is 1 where some run gave another value.
  const at::Tensor& Of(size_t slot) const { return estimates_[slot]; }

 private:
  Tensors MovableInputs() const;
  void AddClosedForm();
  void AddFirstDerivative();
  void AddSample();
  void KeepChanges(const std::optional<Outputs>& outputs);
  std::optional<Outputs> RunPerturbed(bool shrink_only);
  void Keep(size_t slot, const at::Tensor& estimate);

  const Reference& reference_;
  const Traits& traits_;
  const std::vector<Slot>& slots_;
  const double step_;
  std::optional<IntermediateNoise::Options> intermediate_;
  bool tried_one_run_ = false;
  int samples_ = 0;
  std::mt19937_64 random_;
  Tensors estimates_;
};

}  // namespace probe
