// Watches one step of one rank for the work of a loss scaler, torch's or a hand-written one, and
// for the non-finite values that may outlast the step.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "comparator/analysis/run_source.h"
#include "comparator/rules/profile.h"
#include "probe/v1/diagnosis.pb.h"

namespace probe {

// A call that left non-finite values in a tensor.
struct NanKeeper {
  // How much the call looks like an update of state, from the least to the most.
  enum class Manner { kOther, kBlends, kInPlace };

  v1::CallPlace place;
  NonFinite values;
  Manner manner = Manner::kOther;
  std::string tensor;  // What the user calls it, if anything.
  std::string began;   // Where the values were made, in words. It is set when the step has ended.
};

// By the fingerprint of the tensor.
using NanLeftovers = absl::flat_hash_map<uint64_t, NanKeeper>;

struct ScalerTrace {
  // The most that a backward pass began with: 1 for a loss that is not scaled. Unset if no such
  // beginning was seen.
  std::optional<double> scale;
  bool caught = false;  // torch's own scaler found non-finite gradients.
  bool tested = false;  // It did, or the job turned such values into a truth value or a number.
  // Writes of such values to weights, buffers and the optimizer's state, in order.
  std::vector<NanKeeper> kept;
  // The first update in place of a tensor that has no name, and seems older than the step.
  std::optional<NanKeeper> suspect;
  NanLeftovers leftovers;
};

// Whether a smaller loss scale could have kept the results of this call, whose inputs are finite,
// within their type. A division by zero, for one, is no overflow.
bool MayBeScaledOverflow(const v1::Call& call);

// Whether the call takes the tensor as a gradient, and so not as a weight or as other state.
bool TakesAsGradient(const v1::Call& call, const v1::Tensor& tensor);

// It holds a word for each of a million finite tensors, and up to 20,000 leftovers.
class ScalerTracer {
 public:
  // Whether a tensor has non-finite values that are not those of a mask or of unwritten memory.
  using IsSpoilt = absl::FunctionRef<bool(const v1::Tensor&)>;

  // `earlier` is what the step before this one left. The arguments must outlive this object.
  ScalerTracer(const SourceAttempt& attempt, const NanLeftovers& earlier)
      : attempt_(attempt), earlier_(earlier) {}

  // Takes the step's calls in order.
  void Add(const v1::Call& call, IsSpoilt spoilt);
  bool backward_has_begun() const { return backward_has_begun_; }
  ScalerTrace Finish() && { return std::move(trace_); }

 private:
  void FollowSeed(const v1::Call& call);
  void NoteMade(const v1::Call& call);
  bool IsMadeInStep(const v1::Tensor& tensor) const;
  void FollowSpoilt(const v1::Call& call, IsSpoilt spoilt);
  void NoteMended(const v1::Tensor& before);
  void Leave(uint64_t fingerprint, const NanKeeper& keeper);

  const SourceAttempt& attempt_;
  const NanLeftovers& earlier_;
  ScalerTrace trace_;
  bool backward_has_begun_ = false;
  bool in_backward_ = false;
  // The gradient of the loss, for as long as the backward pass has only multiplied or divided it.
  std::optional<double> seed_;
  absl::flat_hash_set<uint64_t> made_;       // The fingerprints of finite results.
  std::map<v1::DType, int64_t> most_zeros_;  // The size of the largest result that is all zeros.
  uint64_t suspect_fingerprint_ = 0;
};

}  // namespace probe
