#include "server/watch/rank_outlier_rule.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/record/points.h"

namespace probe {
namespace {

using Reading = v1::Reading;

// What is left of a peak after a step. It halves in 23 steps.
constexpr double kFading = 0.97;
// Until a tensor has shown how much it varies, the threshold is squared.
constexpr uint64_t kFirstSteps = 3;
// A few numbers can all lie near zero by chance. They need a longer past, and are never too small.
constexpr uint64_t kFewElements = 64;
constexpr uint64_t kFirstStepsOfFew = 8;
// One easy batch has a small gradient too.
constexpr uint32_t kLowSteps = 3;
// Far above what another order of summing the squares does to a norm.
constexpr double kReplicaTolerance = 1e-4;

bool IsGradient(Reading::Stream stream) {
  return stream == Reading::STREAM_ACTIVATION_GRADIENT ||
         stream == Reading::STREAM_UNREDUCED_GRADIENT || stream == Reading::STREAM_REDUCED_GRADIENT;
}

// A mask holds infinities, and only some batches need one.
bool IsBroken(const RankSample& sample) {
  return sample.stream == Reading::STREAM_ACTIVATION ? std::isnan(sample.norm)
                                                     : !std::isfinite(sample.norm);
}

}  // namespace

bool IsComparedAcrossRanks(const Reading& reading) {
  const bool whole_numbers =
      reading.dtype() >= v1::DTYPE_BOOL && reading.dtype() <= v1::DTYPE_UINT64;
  // A collective's tensors differ by the rank's part in it, and the rest are no sizes.
  return reading.has_statistics() && reading.elements() > 0 && !whole_numbers &&
         reading.sharing() != Reading::SHARING_PART &&
         reading.stream() <= Reading::STREAM_WEIGHT_AFTER;
}

RankSample RankSample::Of(uint32_t rank, const Reading& reading) {
  const double size =
      std::sqrt(reading.statistics().sum_of_squares() / static_cast<double>(reading.elements()));
  return {.rank = rank,
          .stream = reading.stream(),
          .whole = reading.sharing() == Reading::SHARING_WHOLE,
          .elements = reading.elements(),
          .size = std::isnan(size) ? INFINITY : size,
          .norm = PointOf(0, reading).norm()};
}

void RankOutlierRule::Peak::Add(uint32_t rank, double value) {
  if (rank != rank_) second_ = std::max(second_, std::min(first_, value));
  if (value > first_) first_ = value, rank_ = rank;
}

void RankOutlierRule::Peak::Fade() {
  first_ *= kFading;
  second_ *= kFading;
}

struct RankOutlierRule::Step {
  // With `size` as the norm that the sample would then have.
  void Depart(size_t index, double size, std::string message) {
    if (departed[index]) return;
    departed[index] = true;
    outliers.push_back({index, size * std::sqrt(static_cast<double>(samples[index].elements)),
                        std::move(message)});
  }
  double SizeAt(size_t place) const { return samples[sound[place]].size; }
  double Median() const { return SizeAt(sound.size() / 2); }
  // How many of the ranks may depart together: a quarter, and at least one.
  size_t Minority() const { return (sound.size() + 2) / 4; }

  std::span<const RankSample> samples;
  double threshold = 0;
  std::vector<bool> departed;
  std::vector<size_t> sound;  // The samples that are not broken, smallest first.
  std::vector<RankOutlier> outliers;
};

std::vector<RankOutlier> RankOutlierRule::Check(std::span<const RankSample> samples,
                                                double threshold) {
  Step step{samples, threshold, std::vector<bool>(samples.size())};
  for (size_t i = 0; i < samples.size(); ++i) {
    if (!IsBroken(samples[i])) step.sound.push_back(i);
  }
  std::ranges::stable_sort(step.sound, {}, [&](size_t i) { return samples[i].size; });
  if (!step.sound.empty()) CheckNotFinite(step);
  if (step.sound.size() < 2) return std::move(step.outliers);
  CheckHigh(step);
  CheckLow(step);
  CheckReplicas(step);
  ++steps_;
  high_.Fade();
  low_.Fade();
  for (const size_t i : step.sound) {
    const RankSample& sample = samples[i];
    if (step.departed[i] || std::isinf(sample.size)) continue;
    high_.Add(sample.rank, sample.size);
    // A zero stays for good: a tensor that healthy batches leave unused can never be too small.
    low_.Add(sample.rank, 1 / sample.size);
  }
  return std::move(step.outliers);
}

void RankOutlierRule::CheckNotFinite(Step& step) const {
  for (size_t i = 0; i < step.samples.size(); ++i) {
    if (!IsBroken(step.samples[i])) continue;
    step.Depart(i, step.Median(),
                absl::StrCat("it holds ", std::isnan(step.samples[i].norm) ? "NaN" : "an infinity",
                             ", and that of ", Counted(step.sound.size(), "peer"), " does not"));
  }
}

void RankOutlierRule::CheckHigh(Step& step) const {
  const size_t first_above = step.sound.size() - step.Minority();
  const double limit = steps_ < kFirstSteps ? step.threshold * step.threshold : step.threshold;
  for (size_t place = first_above; place < step.sound.size(); ++place) {
    const RankSample& sample = step.samples[step.sound[place]];
    if (sample.elements < kFewElements && steps_ < kFirstStepsOfFew) continue;
    const double usual = std::max(step.SizeAt(first_above - 1), high_.Without(sample.rank));
    if (usual == 0 || !(sample.size > limit * usual)) continue;
    step.Depart(step.sound[place], usual,
                absl::StrCat("it is ", Brief(sample.size / usual),
                             " times the largest that its peers have had of late"));
  }
}

void RankOutlierRule::CheckLow(Step& step) {
  const RankSample& sample = step.samples[step.sound.front()];
  const double usual = 1 / std::max(1 / step.SizeAt(step.Minority()), low_.Without(sample.rank));
  const bool low = IsGradient(sample.stream) && sample.elements >= kFewElements &&
                   sample.size * step.threshold < usual && std::isfinite(usual);
  low_steps_ = !low ? 0 : sample.rank == low_rank_ ? low_steps_ + 1 : 1;
  low_rank_ = sample.rank;
  if (low_steps_ < kLowSteps) return;
  step.Depart(
      step.sound.front(), usual,
      absl::StrCat("it is ",
                   sample.size == 0 ? "zero"
                                    : absl::StrCat(Brief(usual / sample.size),
                                                   " times smaller than its peers' smallest"),
                   ", and has been far below them for ", low_steps_, " steps"));
}

void RankOutlierRule::CheckReplicas(Step& step) {
  if (!std::ranges::all_of(step.samples, &RankSample::whole)) return;
  const double usual = step.Median();
  const auto differs = [&](size_t i) {
    return std::abs(step.samples[i].size - usual) > kReplicaTolerance * usual;
  };
  // Only ranks that have agreed are replicas, and that they have parted is said once.
  if (!std::exchange(agreed_, usual > 0 && std::ranges::none_of(step.sound, differs))) return;
  for (const size_t i : step.sound) {
    if (!differs(i)) continue;
    step.Depart(i, usual,
                step.sound.size() == 2
                    ? "it no longer equals its peer's; either may be the wrong one"
                    : "it no longer equals its peers'");
  }
}

}  // namespace probe
