// How far apart two tensors are, by their elements or else by their statistics.
#pragma once

#include <cstdint>
#include <optional>

#include "comparator/rules/errors.h"
#include "probe/v1/compare.pb.h"

namespace probe::compare {

// Sizes cover the finite elements, and are the greater of the two tensors'.
struct Difference {
  // Of the error, as a share of the tensors' norm or of `scale` if that is greater.
  double Overall(double scale = 0) const;
  // The same, or half of what the worst element comes to beside the largest, if that is more.
  double Relative(double scale = 0) const;

  enum class Basis { kNothing, kStatistics, kChecksums, kElements };
  Basis basis = Basis::kNothing;
  bool identical = true;
  bool discrete = false;
  bool non_finite_differ = false;

  double count = 1;
  double norm = 0;
  double peak = 0;
  double mean = 0;
  // From statistics these two are lower bounds.
  double error = 0;
  double peak_error = 0;
  // From statistics: by how much the sums differ, as a share of what rounding each element by one
  // part would make of them. It shows one changed element among many.
  double sum_error = 0;

  // Of the coarser dtype: its unit roundoff, and the norm that underflow may take away.
  double roundoff = 0;
  double underflow = 0;

  std::optional<v1::ComparedRow::Metrics> metrics;
};

// The tensors of each have one shape.
Difference ByStatistics(const v1::Tensor& tested, const v1::Tensor& reference);
// `tested` and `reference` are their elements in row-major order.
Difference ByElements(const v1::Tensor& tested, const v1::Tensor& reference,
                      const void* tested_elements, const void* reference_elements);
// For tensors whose records show that they have the same bytes.
std::optional<Difference> BySameContent(const v1::Tensor& tested, const v1::Tensor& reference);

// Of two numbers, which are taken for float32 unless they are `discrete`.
Difference ByNumbers(double tested, double reference, bool discrete);

}  // namespace probe::compare
