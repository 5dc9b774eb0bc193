// One-pass counts over adjacent float32 elements in host memory.
#pragma once

#include <array>
#include <cstdint>

namespace probe {

// How many are smaller in size than `limit`.
int64_t CountSmaller(const float* x, int64_t count, float limit);

// The sum of sign(a) * sign(b). A NaN has the sign 0.
int64_t SignAgreement(const float* a, const float* b, int64_t count);

// Equal bins on [-1, 1]. The last holds 1 too; a NaN, or a value outside, is in none.
inline constexpr int kAdamBins = 30;
// After one step every ratio is 1 in size, and rounding must not put half of them outside.
inline constexpr float kAdamReach = 1 + 1e-6F;
struct AdamHistograms {
  std::array<uint64_t, kAdamBins> update{};  // Of m / (sqrt(v) + epsilon).
  std::array<uint64_t, kAdamBins> ratio{};   // Of m / sqrt(v).
};

// Each moment is first multiplied by its scale, which corrects its bias.
AdamHistograms CountAdam(const float* m, const float* v, int64_t count, float m_scale,
                         float v_scale, float epsilon);

}  // namespace probe
