#include "client/capture/device_statistics.h"

#include <array>
#include <atomic>
#include <cmath>
#include <limits>
#include <vector>

#include <ATen/ops/cat.h>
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

at::Tensor ReducePieces(const at::Tensor& dense) {
  std::vector<at::Tensor> results;
  for (const at::Tensor& piece : Pieces(dense)) {
    ReducePiece(piece.to(WidestFloat(dense.device().type())), results);
  }
  return at::stack(results);
}

}  // namespace

c10::ScalarType WidestFloat(c10::DeviceType device) {
  // Ascend has no float64, and says so only in a warning.
  return device == c10::kMPS || c10::DeviceTypeName(device, true) == "npu" ? at::kFloat
                                                                           : at::kDouble;
}

std::vector<at::Tensor> Pieces(const at::Tensor& dense) {
  return dense.as_strided({dense.numel()}, {1}, dense.storage_offset()).split(kPiece);
}

at::Tensor ReduceOnDevice(const at::Tensor& tensor) {
  const c10::DeviceType device = tensor.device().type();
  std::atomic<bool>& failed = unable[static_cast<size_t>(device)];
  if (tensor.nbytes() < kLeastBytes || !tensor.is_floating_point() ||
      !tensor.is_non_overlapping_and_dense() || failed) {
    return {};
  }
  try {
    return ReducePieces(tensor);
  } catch (const c10::OutOfMemoryError&) {
    return {};
  } catch (const c10::Error&) {
    failed = true;
    return {};
  }
}

at::Tensor SumsOnDevice(const at::Tensor& dense) {
  const at::Tensor rows = ReducePieces(dense).view({-1, kColumns});
  const auto column = [&](Column which) { return rows.select(1, which); };
  column(kMin).neg_();
  column(kSquares).mul_(column(kScale));
  rows.slice(1, kSum, kSquares + 1).mul_(rows.slice(1, kScale, kScale + 1));
  return at::cat({rows.slice(1, kMin, kMax + 1).amax(0), rows.slice(1, kSum).sum(0)});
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
