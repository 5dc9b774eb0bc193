// Cheap random numbers, for perturbing a reference's values.
#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

namespace probe {

// Drawing numbers would cost more than the reference does, so stretches of one table are reused.
inline constexpr int64_t kUniformStretch = 1021;

inline const std::vector<double>& UniformTable() {
  static const auto* const table = [] {
    auto* numbers = new std::vector<double>(32 * kUniformStretch);
    std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): verdicts must repeat.
    for (double& x : *numbers) x = static_cast<double>(random() >> 11) * 0x1p-52 - 1;
    return numbers;
  }();
  return *table;
}

// Between -1 and 1.
inline double Uniform(std::mt19937_64& random) {
  return UniformTable()[random() % UniformTable().size()];
}

// Calls visit(i, uniform) for each i below `count`, with numbers between -1 and 1.
template <typename Visit>
void ForEachUniform(int64_t count, std::mt19937_64& random, Visit visit) {
  const std::vector<double>& table = UniformTable();
  for (int64_t first = 0; first < count; first += kUniformStretch) {
    const double* uniform = table.data() + random() % (table.size() - kUniformStretch);
    for (int64_t i = 0, end = std::min(kUniformStretch, count - first); i < end; ++i) {
      visit(first + i, uniform[i]);
    }
  }
}

}  // namespace probe
