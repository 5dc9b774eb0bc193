// msprobe's metrics. docs/standards.md defines them, and lists where they are corrected.
#pragma once

#include "comparator/rules/errors.h"
#include "probe/v1/verdict.pb.h"

namespace probe {

// msprobe's constants for one output type.
struct StandardLimits {
  double epsilon;  // Added to the reference in a relative error.
  double small;
  double rtol;
  double atol;
  double share_floor;  // The least denominator of a ratio of shares,
  double error_floor;  // and of a ratio of errors.
  double ulp_limit;
  double accumulative_bound;
  double max_error_balance;
};

// float64 gets those of float32, and the 8-bit types those of bfloat16.
const StandardLimits& LimitsFor(v1::DType dtype);

// `actual` and `expected` are as for Measure.
v1::StandardMetrics MeasureStandards(const Elements& actual, const double* expected);

}  // namespace probe
