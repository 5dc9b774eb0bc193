// What the search for a cause knows of one wrong output.
#pragma once

#include <optional>
#include <string>

#include "comparator/judge/examination.h"

namespace probe {

struct Diagnosis {
  v1::Cause cause = v1::CAUSE_UNKNOWN;
  std::string detail;
};

using MaybeDiagnosis = std::optional<Diagnosis>;

// The tensors are float64 and laid out alike, as Numbers makes them.
class Evidence {
 public:
  // `output` has expected values. Both arguments must outlive this.
  Evidence(Examination& examination, const Examined& output);

  // Whether the device's output would be right, or all but, if `candidate` were the reference.
  bool Explains(const at::Tensor& candidate) const;
  // Likewise for the reference's answer to another call or other inputs.
  bool Explains(const v1::Call& variant, Tensors inputs) const;
  // That answer; undefined if there is none of the right shape.
  at::Tensor Answer(const v1::Call& variant, Tensors inputs) const;

  Examination& examination;
  const Examined& output;
  const v1::Errors& errors;
  const at::Tensor actual;
  const at::Tensor expected;
  // What a written argument held before; undefined for any other output.
  at::Tensor before;
  // Bool: the numbers beyond their allowance.
  at::Tensor wrong;
};

}  // namespace probe
