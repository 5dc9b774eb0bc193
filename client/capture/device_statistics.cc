#include "client/capture/device_statistics.h"

#include <array>
#include <atomic>
#include <cmath>
#include <limits>
#include <vector>

#include <ATen/ops/stack.h>

namespace probe::capture {
namespace {

// Below this, a copy takes less time than launching the reductions does.
constexpr size_t kLeastBytes = size_t{4} << 20;
// Bounds the temporaries, and keeps each count exact in a float32.
constexpr int64_t kPiece = int64_t{1} << 22;

enum Column { kMin, kMax, kScale, kSum, kSquares, kNan, kPositive, kNegative, kColumns };

std::array<std::atomic<bool>, c10::COMPILE_TIME_MAX_DEVICE_TYPES> unable{};

void ReducePiece(const at::Tensor& x, std::vector<at::Tensor>& out) {
  const auto count = [&](const at::Tensor& mask) { return mask.sum(x.scalar_type()); };
  const at::Tensor other = x.isfinite().logical_not();
  // Scaled, so that a float32 sum of squares neither overflows nor underflows.
  at::Tensor clean = x.masked_fill(other, 0);
  const at::Tensor scale = clean.abs().amax().clamp_min(std::numeric_limits<float>::min());
  clean = clean.div(scale);
  out.insert(out.end(),
             {x.masked_fill(other, INFINITY).amin(), x.masked_fill(other, -INFINITY).amax(), scale,
              clean.sum(), clean.mul(clean).sum(), count(x.isnan()), count(x.eq(INFINITY)),
              count(x.eq(-INFINITY))});
}

}  // namespace

at::Tensor ReduceOnDevice(const at::Tensor& tensor) {
  const c10::DeviceType device = tensor.device().type();
  std::atomic<bool>& failed = unable[static_cast<size_t>(device)];
  if (tensor.nbytes() < kLeastBytes || !tensor.is_floating_point() ||
      !tensor.is_non_overlapping_and_dense() || failed) {
    return {};
  }
  // Ascend has no float64, and says so only in a warning.
  const bool narrow = device == c10::kMPS || c10::DeviceTypeName(device, true) == "npu";
  try {
    const at::Tensor flat = tensor.as_strided({tensor.numel()}, {1}, tensor.storage_offset());
    std::vector<at::Tensor> results;
    for (int64_t first = 0; first < flat.numel(); first += kPiece) {
      ReducePiece(flat.slice(0, first, first + kPiece).to(narrow ? at::kFloat : at::kDouble),
                  results);
    }
    return at::stack(results);
  } catch (const c10::OutOfMemoryError&) {
    return {};
  } catch (const c10::Error&) {
    failed = true;
    return {};
  }
}

probe_statistics StatisticsFrom(const at::Tensor& reduced) {
  probe_statistics whole{.min = INFINITY, .max = -INFINITY};
  for (int64_t row = 0; row < reduced.numel(); row += kColumns) {
    const auto at = [&](Column column) -> double {
      return reduced.scalar_type() == at::kFloat ? reduced.const_data_ptr<float>()[row + column]
                                                 : reduced.const_data_ptr<double>()[row + column];
    };
    whole.min = std::min(whole.min, at(kMin));
    whole.max = std::max(whole.max, at(kMax));
    whole.sum += at(kSum) * at(kScale);
    whole.sum_of_squares += at(kSquares) * at(kScale) * at(kScale);
    whole.nan_count += std::llround(at(kNan));
    whole.positive_infinity_count += std::llround(at(kPositive));
    whole.negative_infinity_count += std::llround(at(kNegative));
  }
  if (whole.min > whole.max) whole.min = whole.max = 0;
  return whole;
}

}  // namespace probe::capture
