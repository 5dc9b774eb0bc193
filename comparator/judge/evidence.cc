#include "comparator/judge/evidence.h"

#include <ATen/ATen.h>

namespace probe {
namespace {

// A candidate that removes all but this much of the error explains it, even if it does not pass.
constexpr double kResidue = 0.02;

}  // namespace

Evidence::Evidence(Examination& examination, const Examined& output)
    : examination(examination),
      output(output),
      errors(output.check.device()),
      actual(Numbers(output.actual)),
      expected(Numbers(output.expected)) {
  if (const int operand = examination.slots()[output.slot].operand; operand >= 0) {
    const at::Tensor held = Numbers(examination.recording().at(operand));
    if (held.sizes() == actual.sizes()) before = held;
  }
  if (!IsFloating(output.actual)) {
    wrong = output.actual != output.expected;
    return;
  }
  wrong = at::zeros(actual.sizes(), at::kBool);
  output.tolerance.Measure(output.actual, expected, static_cast<uint8_t*>(wrong.data_ptr()));
}

bool Evidence::Explains(const at::Tensor& candidate) const {
  if (!candidate.defined()) return false;
  if (!IsFloating(output.actual)) return candidate.equal(actual);
  const v1::Errors left = output.tolerance.Measure(output.actual, candidate.contiguous());
  if (left.score() <= std::min(1.0, errors.score() / 2)) return true;
  return left.non_finite_made() + left.non_finite_lost() == 0 &&
         (candidate - actual).nan_to_num_(0, 0, 0).norm().item<double>() <
             kResidue * (expected - actual).nan_to_num_(0, 0, 0).norm().item<double>();
}

bool Evidence::Explains(const v1::Call& variant, Tensors inputs) const {
  return Explains(Answer(variant, std::move(inputs)));
}

at::Tensor Evidence::Answer(const v1::Call& variant, Tensors inputs) const {
  const std::optional<Outputs> outputs = examination.reference().Run(variant, std::move(inputs));
  const at::Tensor value = outputs ? examination.slots()[output.slot].In(*outputs) : at::Tensor();
  if (!value.defined() || Numbers(value).sizes() != actual.sizes()) return {};
  return Numbers(value);
}

}  // namespace probe
