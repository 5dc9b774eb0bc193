// What a record says of its tensors' values, whether probe measured them or a dump reported them.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "common/operators/value_roles.h"
#include "probe/v1/record.pb.h"

namespace probe {

// Which non-finite values there are.
struct NonFinite {
  bool nan = false, above = false, below = false;

  static NonFinite Of(double value);
  // Beside a NaN, msprobe's dumps cannot show an infinity.
  static NonFinite Of(const v1::Tensor& tensor);
  NonFinite& operator|=(const NonFinite& other);
  bool infinite() const { return above || below; }
  bool any() const { return nan || infinite(); }
};

struct TensorProfile {
  // Nothing if the tensor is empty, or its values were not read.
  static std::optional<TensorProfile> Of(const v1::Tensor& tensor);

  v1::DType dtype = v1::DTYPE_UNSPECIFIED;
  int64_t count = 0;
  NonFinite non_finite;
  uint64_t non_finite_count = 0;  // 0 also where it is not known.
  // Of the finite elements; 0 where there is none, or they are not known.
  double min = 0, max = 0;
  // Only of a finite tensor. They are good to `precision` of the sum of the terms' sizes.
  bool has_sums = false;
  double sum = 0, squares = 0, precision = 0;

  // The same for a tensor and any rearrangement of it.
  uint64_t Fingerprint() const;
  // At least the sum of the elements' sizes.
  double Magnitude() const;
  bool constant() const { return min == max; }
};

// Whether the record was read from a dump folder, and so has no operators inside it.
bool IsFromDump(const v1::Call& call);

// That of its operator or API. The name of any other record means nothing.
ValueRole ValueRoleOf(const v1::Call& call);

// Visits each tensor and number among the call's arguments and parameters, and says whether the
// call looks at its values.
void ForEachInput(const v1::Call& call, absl::FunctionRef<void(const v1::Value&, bool read)> visit);

// Visits the position of each tensor that the call returned or wrote, once.
void ForEachOutput(const v1::Call& call, absl::FunctionRef<void(uint32_t)> visit);

}  // namespace probe
