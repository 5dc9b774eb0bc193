// Derives what each output of a call may be off by. docs/verdicts.md gives the reasoning.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comparator/judge/sensitivity.h"
#include "comparator/rules/errors.h"

namespace probe {

// An Allowance with the memory that it points to, and what it is in words.
struct Tolerance {
  Allowance allowance;
  at::Tensor noise;
  std::string description;
  // If it is defined, the bias is measured against this in place of `noise`.
  at::Tensor bias_noise;

  // With the noise that the bias is measured against.
  Allowance OfBias() const;

  // `actual` is plain and floating; `expected` is from Numbers.
  v1::Errors Measure(const at::Tensor& actual, const at::Tensor& expected, uint8_t* wrong = nullptr,
                     double enough = INFINITY) const;
};

class ToleranceModel {
 public:
  // What a kernel is taken to do.
  enum class Level {
    // Computes in float32 or better, sums in blocks, and rounds each result once.
    kOneRounding,
    // Also rounds intermediate results to the tensors' type, or is accurate only against the size
    // of the whole tensor.
    kStaged,
  };

  // The arguments must outlive this.
  ToleranceModel(const Reference& reference, const Traits& traits, const std::vector<Slot>& slots,
                 const v1::Policy::Rule& rule);

  // Refines the tolerance of a floating output until `actual` passes or there is no more to learn.
  // With `quickly` it also gives up after a few runs of the reference, and the errors of a fit that
  // does not pass may then be partial.
  struct Fit {
    Tolerance tolerance;
    v1::Errors errors;
  };
  Fit FitTo(size_t slot, const at::Tensor& actual, const at::Tensor& expected, Level level,
            bool quickly = false);

  // The tolerance as far as it has been refined. This never runs the reference.
  Tolerance Current(size_t slot, v1::DType dtype, const at::Tensor& expected, Level level);

  // For an integer or bool output of a program: `expected`, with the values of `actual` wherever
  // rounding can decide the element either way.
  at::Tensor AdoptFlips(size_t slot, const at::Tensor& actual, at::Tensor expected);

  // |reference| plus its sensitivity, laid out as `expected`: the scale of its rounding errors.
  at::Tensor ErrorScale(size_t slot, const at::Tensor& expected);

 private:
  // The relative error that the call's precision flags allow, and their name; 0 for none.
  std::pair<double, std::string> Declared() const;
  // Whether intermediate results are taken to be rounded to a 16-bit type.
  bool Narrow(Level level) const;
  // The noise, per unit of |reference| + sensitivity.
  struct Noise {
    double computed;   // Of the arithmetic.
    double roundings;  // How many roundings to a 16-bit type a staged kernel may make.
    double relative;   // In all.
  };
  // With `in_sequence`, sums are not taken to be made in blocks.
  Noise NoiseAt(Level level, bool in_sequence = false) const;
  Sensitivity& SensitivityAt(Level level);
  double OverallScale(const at::Tensor& expected, const at::Tensor& scale, bool narrow);

  const Reference& reference_;
  const Traits& traits_;
  const std::vector<Slot>& slots_;
  const v1::Policy::Rule& rule_;
  // The floating type with the fewest digits among the call's tensors.
  v1::DType coarsest_ = v1::DTYPE_FLOAT64;
  double compute_roundoff_ = 0;
  double staged_roundoff_ = 0;
  std::optional<double> first_operand_size_;
  std::optional<Sensitivity> fine_;
  std::optional<Sensitivity> coarse_;
};

}  // namespace probe
