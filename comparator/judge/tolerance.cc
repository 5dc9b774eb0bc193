#include "comparator/judge/tolerance.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace probe {
namespace {

// All in unit roundoffs.
// For the handful of operations, and library functions good to a few last places, in any formula.
constexpr double kFormulaNoise = 24;
// A sum's rounding errors add up like a random walk, in blocks and then over the blocks.
constexpr double kWalkNoise = 6;
constexpr double kBlockLength = 4096;
// Terms of one sign can all round the same way, for as long as a block of a matrix kernel lasts.
constexpr double kSameSignRun = 1024;
// For a few roundings to a narrow type, or operands cut short to one.
constexpr double kStagedNoise = 4;
// For a sum of which a few dozen partial results are rounded.
constexpr double kStagedSumNoise = 8;
// For one intermediate result, which may come from a library function, however long the sums are.
constexpr double kIntermediateNoise = 12;
// For one that is rounded to a narrow type.
constexpr double kNarrowIntermediateNoise = 2;
// For each value that a program may round to a narrow type. Its errors are summed by sampling, and
// this must cover their rare large sums.
constexpr double kProgramRoundingNoise = 8;
// A program's allowance is this many times the perturbations that it is found by, so that a
// comparison that they flip passes without a warning.
constexpr double kJumpMargin = 3;
// Times the most that such a result may drift by, if it is a sum. A score of a half still passes.
constexpr double kDriftMargin = 2;

// Half the distance between float16's subnormal numbers.
constexpr double kHalfUnderflow = 0x1p-25;

double SummationNoise(int64_t length, bool in_sequence = false) {
  if (length <= 1) return 0;
  const auto n = static_cast<double>(length);
  return kWalkNoise * std::sqrt(in_sequence ? n : std::min(n, kBlockLength) + n / kBlockLength);
}

// The root mean square of |numbers| + `scale`, unless a few huge numbers such as a mask's would
// make up most of it. Both are plain float64, and `scale` may be undefined.
double TypicalSize(const at::Tensor& numbers, const at::Tensor& scale = {}) {
  constexpr int64_t kSample = 1 << 16;  // Enough to tell.
  constexpr double kHuge = 1000;        // Times the median.
  const double* values = numbers.const_data_ptr<double>();
  const double* added = scale.defined() ? scale.const_data_ptr<double>() : nullptr;
  const auto finite = [](double x) { return x < INFINITY ? x : 0; };
  std::vector<double> sizes;
  double count = 0, largest = 0;
  for (int64_t i = 0, end = numbers.numel(); i < end; i += end / kSample * 2 + 1, ++count) {
    const double size = finite(finite(std::abs(values[i])) + (added != nullptr ? added[i] : 0));
    if (size > 0) sizes.push_back(size);
    largest = std::max(largest, size);
  }
  // If most are within that factor of the largest, so is the median, and it need not be found.
  const auto middle = sizes.begin() + (std::ssize(sizes) - 1) / 2;
  if (std::ranges::count_if(sizes, [&](double size) { return size * kHuge < largest; }) >
      middle - sizes.begin()) {
    std::ranges::nth_element(sizes, middle);
    largest = *middle * kHuge;
  }
  double squares = 0;
  for (const double size : sizes) squares += std::pow(std::min(size, largest), 2);
  return sizes.empty() ? 0 : std::sqrt(squares / count);
}

// A per-element tensor, with a copy for each part of a complex element.
at::Tensor PerNumber(const at::Tensor& per_element, const at::Tensor& expected) {
  if (per_element.numel() == expected.numel()) return per_element.view(expected.sizes());
  return per_element.unsqueeze(-1).expand(expected.sizes()).contiguous();
}

}  // namespace

v1::Errors Tolerance::Measure(const at::Tensor& actual, const at::Tensor& expected, uint8_t* wrong,
                              double enough) const {
  const auto* numbers = expected.const_data_ptr<double>();
  v1::Errors errors = probe::Measure(ElementsOf(actual), numbers, allowance, wrong, enough);
  if (bias_noise.defined() && errors.score() <= enough) {
    errors.set_bias_score(probe::Measure(ElementsOf(actual), numbers, OfBias()).bias_score());
    errors.set_score(std::max(errors.score(), errors.bias_score()));
  }
  return errors;
}

Allowance Tolerance::OfBias() const {
  Allowance of_bias = allowance;
  if (bias_noise.defined()) of_bias.noise = bias_noise.const_data_ptr<double>();
  return of_bias;
}

ToleranceModel::ToleranceModel(const Reference& reference, const Traits& traits,
                               const std::vector<Slot>& slots, const v1::Policy::Rule& rule)
    : reference_(reference), traits_(traits), slots_(slots), rule_(rule) {
  if (traits.chain != nullptr) {
    coarsest_ = traits.chain->narrowest;
  } else {
    for (const v1::Tensor& tensor : reference.recording().call().tensors()) {
      coarsest_ = Narrower(coarsest_, tensor.dtype());
    }
  }
  const double roundoff = Info(coarsest_).unit_roundoff();
  compute_roundoff_ = std::min(roundoff, Info(v1::DTYPE_FLOAT32).unit_roundoff());
  // Nothing computes in an 8-bit type.
  staged_roundoff_ = std::min(roundoff, Info(v1::DTYPE_BFLOAT16).unit_roundoff());
}

std::pair<double, std::string> ToleranceModel::Declared() const {
  const v1::Precision& flags = reference_.recording().call().precision();
  if (Info(coarsest_).mantissa_bits == 23) {
    const v1::Precision::Float32 mode = traits_.convolution ? flags.convolution()
                                        : traits_.recurrent ? flags.rnn()
                                        : traits_.matmul    ? flags.matmul()
                                                            : v1::Precision::FLOAT32_UNSPECIFIED;
    // Operands may be truncated, which costs twice what rounding does.
    if (mode == v1::Precision::FLOAT32_TF32) return {kStagedNoise * 0x1p-10, "TF32"};
    if (mode == v1::Precision::FLOAT32_BFLOAT16)
      return {kStagedNoise * 0x1p-7, "bfloat16 operands"};
  }
  const bool half = coarsest_ == v1::DTYPE_FLOAT16;
  if (traits_.matmul && half && flags.float16_accumulation()) {
    return {(kStagedNoise + SummationNoise(traits_.reduction_length) / 2) * staged_roundoff_,
            "float16 accumulation"};
  }
  if (traits_.matmul && (half ? flags.float16_reduction()
                              : coarsest_ == v1::DTYPE_BFLOAT16 && flags.bfloat16_reduction())) {
    return {kStagedNoise * staged_roundoff_, "16-bit partial sums"};
  }
  if (traits_.matmul && Info(coarsest_).size == 1) {
    return {kStagedNoise * 0x1p-11, "the short accumulators of 8-bit matrix units"};
  }
  return {0, ""};
}

bool ToleranceModel::Narrow(Level level) const {
  return level == Level::kStaged && staged_roundoff_ > compute_roundoff_;
}

ToleranceModel::Noise ToleranceModel::NoiseAt(Level level, bool in_sequence) const {
  // A reference in the call's own precision errs as much as the device.
  const double both = reference_.wide() && Info(coarsest_).mantissa_bits < 52 ? 1 : 2;
  const double formulas = traits_.chain != nullptr ? 2 * kFormulaNoise : kFormulaNoise;
  const double computed =
      both * compute_roundoff_ * (formulas + SummationNoise(traits_.reduction_length, in_sequence));
  const double roundings = both * (traits_.accumulates ? kStagedSumNoise : kStagedNoise);
  return {computed, roundings,
          computed + Declared().first + (Narrow(level) ? roundings * staged_roundoff_ : 0)};
}

Sensitivity& ToleranceModel::SensitivityAt(Level level) {
  // A program says which of its values are narrow, so the others are not taken to be.
  const bool program = traits_.follows_chain();
  if (program) level = Level::kOneRounding;
  std::optional<Sensitivity>& sensitivity = Narrow(level) ? coarse_ : fine_;
  if (sensitivity) return *sensitivity;
  // A kernel that is built from other operators holds their results in its tensors' type. Of the
  // fused kernels that probe has formulas for, only those of activations commonly do.
  const bool in_own_type =
      Narrow(level) && (reference_.source() != Reference::Source::kFormula || traits_.activation);
  const double rounding = in_own_type ? kNarrowIntermediateNoise * staged_roundoff_
                                      : kIntermediateNoise * compute_roundoff_;
  // Attention sums in short blocks, and is judged against the whole tensor's size anyway.
  const double drift = traits_.attention ? 0 : kDriftMargin * compute_roundoff_;
  const double relative = NoiseAt(level).relative;
  const double roundoff = program         ? relative / kJumpMargin
                          : Narrow(level) ? staged_roundoff_
                                          : compute_roundoff_;
  return sensitivity.emplace(
      reference_, traits_, slots_, roundoff,
      IntermediateNoise::Options{.step = rounding / relative,
                                 .drift_step = drift / relative,
                                 .roundoff = compute_roundoff_,
                                 .narrow_step = program ? kProgramRoundingNoise / relative : 0});
}

// The typical size of |expected| + `scale`, or for a pointwise call of its first operand if that is
// greater: an activation far out on its flat side is computed as a difference of numbers that
// large.
double ToleranceModel::OverallScale(const at::Tensor& expected, const at::Tensor& scale,
                                    bool narrow) {
  if (traits_.arithmetic) return 0;
  // Such a program's sensitivity has its 16-bit roundings in it already.
  if (narrow && traits_.follows_chain()) return TypicalSize(expected);
  const Recording& recording = reference_.recording();
  const double own = TypicalSize(expected, scale);
  if (!traits_.pointwise || recording.operands().empty()) return own;
  if (!first_operand_size_) {
    const at::Tensor& first = recording.at(recording.operands().front());
    first_operand_size_ = IsFloating(first) ? TypicalSize(Numbers(first)) : 0;
  }
  return std::max(own, *first_operand_size_);
}

Tolerance ToleranceModel::Current(size_t slot, v1::DType dtype, const at::Tensor& expected,
                                  Level level) {
  const bool complex = Info(dtype).parts() == 2;
  Tolerance tolerance{
      {.atol = rule_.atol(),
       .rtol = rule_.rtol(),
       .any_non_finite = complex || traits_.accumulates || traits_.matmul || traits_.staged}};
  if (traits_.exact && rule_.atol() == 0 && rule_.rtol() == 0) {
    tolerance.allowance.exact = true;
    tolerance.description = "exact";
    return tolerance;
  }
  const int64_t length = traits_.reduction_length;
  const bool staged = level == Level::kStaged;
  const bool narrow = Narrow(level);
  const auto [declared, flag] = Declared();
  // On a CPU, the gradients of a convolution's weight and bias take one position after another,
  // through the whole batch. To allow an accelerator that much would hide its undeclared TF32.
  const bool in_sequence = traits_.stem() == "convolution_backward" && slots_[slot].result > 0 &&
                           reference_.recording().device_type() == "cpu";
  const auto [computed, roundings, relative] = NoiseAt(level, in_sequence);
  tolerance.allowance.relative = relative;
  tolerance.description = absl::StrCat(
      compute_roundoff_ < 0x1p-30 ? "float64" : "float32", " arithmetic",
      length > 1 ? " over " + Counted(length, "term") : "",
      narrow ? absl::StrCat(", intermediate results in ", Info(coarsest_).name) : "",
      staged ? ", against the whole tensor's size" : "", declared > 0 ? ", with " + flag : "");

  const at::Tensor& sensitivity = SensitivityAt(level).Of(slot);
  const bool known =
      sensitivity.defined() && sensitivity.numel() * (complex ? 2 : 1) == expected.numel();
  if (!known && !complex && !staged) return tolerance;

  at::Tensor scale = known ? PerNumber(sensitivity, expected) : at::Tensor();
  if (const v1::Value& recorded = slots_[slot].recorded; recorded.has_tensor()) {
    if (const at::Tensor& spread = reference_.recording().Spread(recorded.tensor());
        spread.defined()) {
      scale = known ? scale + PerNumber(spread, expected) : PerNumber(spread, expected);
    }
  }
  if (complex) {
    scale = (scale.defined() ? scale : at::zeros_like(expected)) +
            expected.norm(2, {-1}, true).nan_to_num_(0, 0, 0);
  }
  // A small intermediate result in float16 is subnormal, and its rounding is no longer relative.
  // A wider result, such as an optimizer's second moment, may lie wholly below that range.
  const bool underflows =
      coarsest_ == v1::DTYPE_FLOAT16 && Info(dtype).mantissa_bits <= Info(coarsest_).mantissa_bits;
  const double underflow = underflows ? roundings * kHalfUnderflow : 0;
  const double floor = staged
                           ? underflow + (computed + declared + (narrow ? staged_roundoff_ : 0)) *
                                             OverallScale(expected, scale, narrow)
                           : 0;
  const double of_scale = (traits_.follows_chain() ? computed + declared : relative) +
                          (complex ? Info(dtype).unit_roundoff() : 0);
  const double run = known && length > 1 ? std::min<double>(length, kSameSignRun) : 0;
  tolerance.noise = at::empty_like(expected);
  auto* noise = tolerance.noise.data_ptr<double>();
  tolerance.allowance.noise = noise;
  if (!scale.defined()) {
    std::fill_n(noise, expected.numel(), floor);
    return tolerance;
  }
  const double* scales = scale.const_data_ptr<double>();
  const double* values = expected.const_data_ptr<double>();
  const double roundoff = compute_roundoff_;
  for (int64_t i = 0, count = expected.numel(); i < count; ++i) {
    // A sum of n equal terms is sqrt(n) times their norm, so this counts the terms that agree.
    const double ratio = values[i] / scales[i];
    const double agreeing = scales[i] > 0 ? std::min(run, ratio * ratio) : 0;
    noise[i] = floor + of_scale * scales[i] + roundoff * agreeing * std::abs(values[i]);
  }
  // What covers the rare large sums of a program's roundings is far more than they lean by.
  if (narrow && known && traits_.follows_chain()) {
    tolerance.bias_noise = (tolerance.noise - floor).div_(kProgramRoundingNoise).add_(floor);
  }
  return tolerance;
}

ToleranceModel::Fit ToleranceModel::FitTo(size_t slot, const at::Tensor& actual,
                                          const at::Tensor& expected, Level level, bool quickly) {
  const double passing = std::min(rule_.warn_above(), rule_.fail_above());
  Sensitivity& sensitivity = SensitivityAt(level);
  while (true) {
    Tolerance tolerance = Current(slot, DTypeOf(actual), expected, level);
    const bool last = tolerance.allowance.exact || sensitivity.complete();
    // One element is enough to show that this tolerance will not be the last.
    v1::Errors errors = tolerance.Measure(actual, expected, nullptr, last ? INFINITY : passing);
    if (last || errors.score() <= passing || (quickly && sensitivity.sampled())) {
      return {std::move(tolerance), std::move(errors)};
    }
    tolerance.noise.reset();
    sensitivity.Refine();
  }
}

at::Tensor ToleranceModel::AdoptFlips(size_t slot, const at::Tensor& actual, at::Tensor expected) {
  Sensitivity& sensitivity = SensitivityAt(Level::kStaged);
  while (true) {
    if (const at::Tensor& flips = sensitivity.Of(slot); flips.defined()) {
      expected = at::where(flips > 0, actual, expected);
    }
    if (sensitivity.complete() || expected.equal(actual)) return expected;
    sensitivity.Refine();
  }
}

at::Tensor ToleranceModel::ErrorScale(size_t slot, const at::Tensor& expected) {
  Sensitivity& sensitivity = SensitivityAt(Level::kOneRounding);
  if (!sensitivity.Of(slot).defined()) sensitivity.Refine();
  at::Tensor scale = expected.abs();
  return sensitivity.Of(slot).defined() ? scale.add_(PerNumber(sensitivity.Of(slot), expected))
                                        : scale;
}

}  // namespace probe
