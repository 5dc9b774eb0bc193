#include "comparator/judge/sensitivity.h"

#include <cmath>

#include <ATen/ATen.h>

#include "common/record/record.h"
#include "comparator/judge/uniform_noise.h"

namespace probe {
namespace {

// The greatest change over the samples is kept, so each one lowers the chance that an element seems
// calmer than it is.
constexpr int kMaxSamples = 16;
// A program may have thousands of comparisons that its roundings flip, and each must be seen to.
constexpr int kMaxSamplesOfProgram = 40;
// A change must stand well clear of the reference's own rounding.
constexpr double kLeastStep = 0x1p-44;
// Several roundings of float32, so that a jump in the function that they could cross is seen.
constexpr double kLeastFloat32Step = 0x1p-20;

double StepFor(double roundoff, bool wide_reference) {
  if (!wide_reference) return std::max(4 * roundoff, 4 * kLeastFloat32Step);
  return std::max(roundoff, roundoff < 0x1p-24 ? kLeastStep : kLeastFloat32Step);
}

// A sum of products cancels only between its inputs, and one operation has nothing in between.
bool HasIntermediateResults(const Reference& reference, const Traits& traits) {
  return reference.wide() && !traits.sum_of_products && !traits.arithmetic &&
         !(reference.source() == Reference::Source::kKernel && traits.facts.Has(Fact::kRounds));
}

// Multiplies each number by 1 + step * (shift + U), with U uniform between -1 and 1.
void PerturbTensor(at::Tensor& tensor, double step, double shift, std::mt19937_64& random) {
  const at::Tensor numbers = Numbers(tensor);
  auto* values = numbers.data_ptr<double>();
  ForEachUniform(numbers.numel(), random,
                 [=](int64_t i, double uniform) { values[i] *= 1 + step * (shift + uniform); });
  if (values != tensor.data_ptr())
    tensor.copy_(tensor.is_complex() ? at::view_as_complex(numbers) : numbers);
}

// The usual case of KeepChanges, in one pass. All three are plain float64.
void KeepGreaterChange(const at::Tensor& moved, const at::Tensor& still, double scale,
                       const at::Tensor& estimate) {
  const double* from = still.const_data_ptr<double>();
  const double* to = moved.const_data_ptr<double>();
  auto* kept = estimate.data_ptr<double>();
  for (int64_t i = 0, count = estimate.numel(); i < count; ++i) {
    const double change = std::abs(to[i] - from[i]) * scale;
    kept[i] = std::max(kept[i], change < INFINITY ? change : 0);
  }
}

}  // namespace

Sensitivity::Sensitivity(const Reference& reference, const Traits& traits,
                         const std::vector<Slot>& slots, double roundoff,
                         const IntermediateNoise::Options& intermediate)
    : reference_(reference),
      traits_(traits),
      slots_(slots),
      step_(StepFor(roundoff, reference.wide())),
      random_(2),  // NOLINT(bugprone-random-generator-seed): verdicts must repeat.
      estimates_(slots.size()) {
  if (!HasIntermediateResults(reference, traits)) return;
  intermediate_ = {.step = step_ * intermediate.step,
                   .drift_step = step_ * intermediate.drift_step,
                   .roundoff = intermediate.roundoff,
                   .narrow_step = step_ * intermediate.narrow_step,
                   .constant_step = std::min(step_, kLeastFloat32Step)};
}

bool Sensitivity::complete() const {
  return samples_ >= (traits_.chain != nullptr ? kMaxSamplesOfProgram : kMaxSamples);
}

void Sensitivity::Refine() {
  // Where one run can give a firm estimate, it spares most calls the sampling.
  if ((traits_.sum_of_products || traits_.pointwise) && reference_.wide() &&
      !std::exchange(tried_one_run_, true)) {
    return traits_.pointwise ? AddFirstDerivative() : AddClosedForm();
  }
  for (const int target = samples_ + (samples_ < 8 ? 2 : 8); samples_ < target; ++samples_) {
    AddSample();
  }
}

// Squaring every input squares every term.
void Sensitivity::AddClosedForm() {
  Tensors inputs = reference_.Inputs();
  for (at::Tensor& input : inputs) {
    if (!IsFloating(input)) continue;
    input.is_complex() ? input.copy_(input.abs().square_()) : input.mul_(input);
  }
  v1::Call squared = reference_.recording().call();
  for (v1::Argument& argument : *squared.mutable_arguments()) {
    if (argument.name().text() != "alpha" && argument.name().text() != "beta") continue;
    const v1::Value& value = argument.value();
    const double size = value.has_complex()
                            ? std::hypot(value.complex().real(), value.complex().imaginary())
                            : value.real() + static_cast<double>(value.integer());
    argument.mutable_value()->set_real(size * size);
  }
  const std::optional<Outputs> outputs = reference_.Run(squared, std::move(inputs));
  for (size_t i = 0; outputs && i < slots_.size(); ++i) {
    const at::Tensor sums = slots_[i].In(*outputs);
    if (IsFloating(sums)) Keep(i, (sums.is_complex() ? sums.abs() : sums).sqrt_());
  }
}

// A pointwise kernel with a floating result turns an integer operand into floats, and rounds from
// there on. Only the first is taken so, since a later one may be an order or an exponent.
// A bool is a number too, unless there are other operands, which it may choose between.
Tensors Sensitivity::MovableInputs() const {
  Tensors inputs = reference_.Inputs();
  const v1::Call& call = reference_.recording().call();
  if (!traits_.pointwise || !reference_.wide() || call.arguments().empty()) return inputs;
  const bool alone = reference_.recording().operands().size() == 1;
  ForEachTensor(call.arguments(0).value(), [&](uint32_t position) {
    at::Tensor& input = inputs[position];
    if (input.defined() && at::isIntegralType(input.scalar_type(), /*includeBool=*/alone)) {
      input = input.to(at::kDouble);
    }
  });
  return inputs;
}

// Where a pointwise call cancels, its first operand is as large as anything that cancels it.
void Sensitivity::AddFirstDerivative() {
  const v1::Call& call = reference_.recording().call();
  if (call.arguments().empty()) return;
  Tensors inputs = MovableInputs();
  ForEachTensor(call.arguments(0).value(), [&](uint32_t position) {
    if (IsFloating(inputs[position])) inputs[position].mul_(1 - step_);
  });
  KeepChanges(reference_.Run(call, std::move(inputs)));
}

std::optional<Outputs> Sensitivity::RunPerturbed(bool shrink_only) {
  const double scalar_step = std::min(step_, kLeastFloat32Step);  // Scalars are held in float32.
  Tensors inputs = MovableInputs();
  for (uint32_t position = 0; position < inputs.size(); ++position) {
    at::Tensor& input = inputs[position];
    if (!IsFloating(input)) continue;
    const bool scalar = input.unsafeGetTensorImpl()->is_wrapped_number();
    PerturbTensor(input, scalar ? scalar_step : step_, shrink_only ? -1 : 0, random_);
    if (const at::Tensor& spread = reference_.recording().Spread(position);
        spread.defined() && !shrink_only) {
      at::Tensor moved = spread.clone();
      PerturbTensor(moved, step_, 0, random_);
      input.add_(moved.sub_(spread));
    }
  }
  v1::Call call = reference_.recording().call();
  for (v1::Argument& argument : *call.mutable_arguments()) {
    Perturb(*argument.mutable_value(), scalar_step, random_);
  }
  std::optional<IntermediateNoise> noise;
  if (intermediate_) noise.emplace(*intermediate_, random_);
  return reference_.Run(call, std::move(inputs));
}

void Sensitivity::AddSample() {
  std::optional<Outputs> outputs = RunPerturbed(false);
  if (!outputs) outputs = RunPerturbed(true);  // A probability of 1 must not grow, for one.
  KeepChanges(outputs);
}

void Sensitivity::KeepChanges(const std::optional<Outputs>& outputs) {
  for (size_t i = 0; outputs && i < slots_.size(); ++i) {
    const at::Tensor moved = slots_[i].In(*outputs);
    const at::Tensor still = slots_[i].In(reference_.outputs());
    if (!moved.defined() || !still.defined() || moved.sizes() != still.sizes()) continue;
    if (!IsFloating(moved)) {
      if (traits_.chain != nullptr || traits_.reduces_partials)
        Keep(i, (moved != still).to(at::kDouble));
      continue;
    }
    if (moved.scalar_type() == at::kDouble && still.scalar_type() == at::kDouble) {
      if (!estimates_[i].defined()) estimates_[i] = at::zeros_like(still);
      KeepGreaterChange(moved, still, 1 / step_, estimates_[i]);
      continue;
    }
    at::Tensor change = moved.to(Widest(moved.scalar_type())) - still;
    Keep(i, (change.is_complex() ? change.abs() : change.abs_()).div_(step_));
  }
}

void Sensitivity::Keep(size_t slot, const at::Tensor& estimate) {
  estimate.nan_to_num_(0, 0, 0);
  at::Tensor& kept = estimates_[slot];
  kept = kept.defined() ? kept.clamp_min_(estimate) : estimate;
}

}  // namespace probe
