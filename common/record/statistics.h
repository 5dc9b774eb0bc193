// One-pass statistics of a tensor in host memory.
#pragma once

#include <cstdint>
#include <limits>

#include "common/record/layout.h"
#include "probe/v1/record.pb.h"

namespace probe {

// As v1::Statistics, but min > max while there is no finite element. Sums are kept in float64;
// up to a few dozen terms may first be added in float32, so they are good to a part in a million of
// the terms' sizes at worst, however many there are.
struct Statistics {
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  double sum = 0;
  double sum_of_squares = 0;
  uint64_t nan_count = 0;
  uint64_t positive_infinity_count = 0;
  uint64_t negative_infinity_count = 0;

  void Add(double value);
  void Add(const Statistics& other);
  // Adds `count` adjacent elements, with the widest vectors that this processor has.
  void Add(v1::DType dtype, const void* elements, int64_t count);
  // Adds every element of a strided tensor.
  void Add(v1::DType dtype, const void* base, const Layout& layout);
};

}  // namespace probe
