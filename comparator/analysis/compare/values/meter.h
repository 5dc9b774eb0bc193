// Measures the pairs of one step, and remembers what the first ones show about how the runs split
// their batch.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "comparator/analysis/compare/values/padding.h"
#include "comparator/analysis/compare/values/whole_tensor.h"

namespace probe::compare {

struct MeasuredPair {
  enum class Fit : char {
    kNone,       // The pieces do not make up two tensors that can be compared.
    kAmbiguous,  // They do in several ways, and none comes close.
    kFound,
  };

  Fit fit = Fit::kNone;
  // The rest is set for kFound.
  Overlay overlay;
  Measurement measurement;
};

// Give it the forward values in order, and then the backward ones. Not thread-safe.
class ValueMeter {
 public:
  // With `fits_scales`, the gradients of each part of the batch may differ by one factor
  // throughout, since each part's loss may be a mean of its own. The parameters' gradients must
  // then show whether the parts were weighted rightly.
  ValueMeter(const v1::CompareOptions& options, int64_t most_bytes, bool fits_scales)
      : options_(options), most_bytes_(most_bytes), fits_scales_(fits_scales) {}

  absl::StatusOr<MeasuredPair> Measure(const ValuePair& pair);

  // `value` is a forward activation that differs beyond `allowed`. If it does so only at positions
  // where `evidence` is zero in both runs, this returns true, and leaves those positions out of
  // every activation of that batch from now on. See IsZeroAt.
  absl::StatusOr<bool> LeaveOutPadding(const Overlay& value, double allowed,
                                       const ValuePair& evidence);

  // The median of the tested elements over the reference's, which a few huge ones do not move.
  // Nothing if the elements cannot be read, or hardly any are other than zero.
  absl::StatusOr<std::optional<double>> MedianRatio(const Overlay& overlay) const;

  // The factors by which the tested run's gradients exceed the reference's, one for each part of
  // the batch. Empty if none was needed.
  const std::vector<double>& scales() const { return found_scales_; }

 private:
  // Whether it is the reference's, the identity of the batch, and the pass.
  using BatchPart = std::tuple<bool, uint64_t, uint32_t>;

  absl::StatusOr<Measurement> MeasureOverlay(const ValueKey& key, Overlay& overlay, bool likeliest);
  absl::StatusOr<std::optional<std::pair<WholeElements, WholeElements>>> ReadBoth(
      const Overlay& overlay) const;
  // Null if the overlay's batch has none, or its rows are not the batch's positions.
  const RowSet* PaddingOf(const Overlay& overlay) const;
  absl::Status ApplyScales(Overlay& overlay);
  absl::Status FitScales(const Overlay& overlay, bool of_reference);

  const v1::CompareOptions& options_;
  const int64_t most_bytes_;
  const bool fits_scales_;

  // Set once the model's input has been seen, if the runs split it differently.
  bool input_seen_ = false;
  // The reference's sample for each of the tested run's. Empty if they come in the same order.
  std::vector<int64_t> sample_order_;
  // The runs have the same input in another order, which is not one of whole samples.
  bool scrambled_ = false;
  absl::flat_hash_map<BatchPart, double> weights_;
  std::vector<double> found_scales_;
  // By the identity of the reference's batch, the pass, and the number of positions.
  absl::flat_hash_map<std::tuple<uint64_t, uint32_t, int64_t>, RowSet> padding_;
};

}  // namespace probe::compare
