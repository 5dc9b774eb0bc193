#include "comparator/analysis/diagnosis/scaler_trace.h"

#include <cmath>

#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "common/record/record.h"
#include "comparator/analysis/diagnosis/jobs.h"

namespace probe {
namespace {

constexpr size_t kMostMade = 1'000'000;
constexpr size_t kMostLeftovers = 10'000;

std::string_view StemOfCall(const v1::Call& call) { return StemOf(call.op().name().text()); }

bool IsTorchScalerCheck(const v1::Call& call) {
  return StemOfCall(call) == "amp_foreach_non_finite_check_and_unscale";
}

bool IsMultiplication(const v1::Call& call) { return IsOneOf(StemOfCall(call), {"mul", "rmul"}); }

const v1::Tensor& TensorAt(const v1::Call& call, uint32_t position) {
  return call.tensors(static_cast<int>(position));
}

// The tensors whose values the call looks at, in order.
std::vector<const v1::Tensor*> TensorsRead(const v1::Call& call) {
  std::vector<const v1::Tensor*> tensors;
  ForEachInput(call, [&](const v1::Value& value, bool read) {
    if (read && value.has_tensor()) tensors.push_back(&TensorAt(call, value.tensor()));
  });
  return tensors;
}

std::vector<const v1::Tensor*> TensorsGiven(const v1::Call& call) {
  std::vector<const v1::Tensor*> tensors;
  ForEachOutput(call, [&](uint32_t position) { tensors.push_back(&TensorAt(call, position)); });
  return tensors;
}

// What `after` was before the call, if the call has updated it in place and not just replaced it.
const v1::Tensor* UpdatedFrom(const v1::Call& call, const v1::Tensor& after,
                              const std::vector<const v1::Tensor*>& read) {
  for (const v1::Write& write : call.writes()) {
    if (&TensorAt(call, write.after()) != &after) continue;
    const v1::Tensor* before = &TensorAt(call, write.before());
    const bool updates = ValueRoleOf(call) == ValueRole::kComputes && !call.has_collective();
    return updates && std::ranges::count(read, before) > 0 ? before : nullptr;
  }
  return nullptr;
}

int64_t CountOf(const v1::Tensor& tensor) { return Layout::Of(tensor).ElementCount(); }

// The size of its elements, if they are all the same.
std::optional<double> ConstantOf(const v1::Tensor& tensor) {
  const std::optional<TensorProfile> profile = TensorProfile::Of(tensor);
  if (!profile || !profile->constant() || profile->non_finite.nan) return std::nullopt;
  return profile->non_finite.any() ? INFINITY : std::abs(profile->max);
}

bool IsLastingState(const v1::Tensor& tensor) {
  return tensor.weight() || (tensor.has_name() && tensor.part().text() != "grad");
}

}  // namespace

bool MayBeScaledOverflow(const v1::Call& call) {
  const std::vector<const v1::Tensor*> read = TensorsRead(call), given = TensorsGiven(call);
  if (read.empty() || given.empty()) return false;
  if (call.phase() != v1::PHASE_BACKWARD && !call.has_collective()) {
    // A float16 loss overflows as it is multiplied by the scale.
    return IsMultiplication(call) && CountOf(*given[0]) == 1 && read.back()->wrapped_number();
  }
  const std::optional<TensorProfile> last = TensorProfile::Of(*read.back());
  if (HasFact(call.op().name().text(), Fact::kSingular) && last &&
      (last->min == 0 || last->max == 0)) {
    return false;
  }
  // In a narrow type, whatever a kernel divides by can cause an overflow too.
  const auto narrow = [](const v1::Tensor& tensor) {
    const DTypeInfo& type = Info(tensor.dtype());
    return type.floating() && type.max <= Info(v1::DTYPE_FLOAT16).max;
  };
  if (std::ranges::any_of(call.tensors(), narrow)) return true;
  // No sum of products of the inputs is greater than this.
  double reach = 1, terms = 1;
  for (const v1::Tensor* tensor : read) {
    const TensorProfile profile = TensorProfile::Of(*tensor).value_or(TensorProfile());
    reach *= std::max({1.0, -profile.min, profile.max});
    terms = std::max(terms, static_cast<double>(profile.count));
  }
  return std::ranges::any_of(given, [&](const v1::Tensor* tensor) {
    return NonFinite::Of(*tensor).any() && reach * terms >= Info(tensor->dtype()).max;
  });
}

bool TakesAsGradient(const v1::Call& call, const v1::Tensor& tensor) {
  return !IsLastingState(tensor) && (call.phase() == v1::PHASE_BACKWARD || call.clipping() ||
                                     tensor.part().text() == "grad" || IsTorchScalerCheck(call));
}

void ScalerTracer::Add(const v1::Call& call, IsSpoilt spoilt) {
  if (call.kind() > v1::Call::KIND_FUNCTION) return;
  if (call.phase() == v1::PHASE_FORWARD) in_backward_ = false;
  if (call.phase() == v1::PHASE_BACKWARD && (seed_ || !in_backward_)) FollowSeed(call);
  if (std::ranges::any_of(call.tensors(), spoilt)) FollowSpoilt(call, spoilt);
  NoteMade(call);
}

void ScalerTracer::FollowSeed(const v1::Call& call) {
  const std::vector<const v1::Tensor*> read = TensorsRead(call), given = TensorsGiven(call);
  if (read.empty() || !TensorProfile::Of(*read[0])) return;  // A view has no statistics.
  const std::optional<double> gradient = ConstantOf(*read[0]);
  backward_has_begun_ = true;
  if (!std::exchange(in_backward_, true)) {
    seed_ = gradient;
    trace_.scale = std::max(trace_.scale, seed_);
  }
  if (!seed_) return;
  const bool rescales = IsMultiplication(call) || IsOneOf(StemOfCall(call), {"div", "truediv"});
  const bool goes_on = rescales && gradient == seed_ && !given.empty() && CountOf(*given[0]) == 1;
  seed_ = goes_on ? ConstantOf(*given[0]) : std::nullopt;
  if (IsMultiplication(call)) trace_.scale = std::max(trace_.scale, seed_);
}

void ScalerTracer::NoteMade(const v1::Call& call) {
  const auto read = call.writes().empty() ? std::vector<const v1::Tensor*>() : TensorsRead(call);
  for (const v1::Tensor* tensor : TensorsGiven(call)) {
    const std::optional<TensorProfile> profile = TensorProfile::Of(*tensor);
    if (!profile || profile->non_finite.any() || made_.size() == kMostMade) continue;
    const v1::Tensor* before = UpdatedFrom(call, *tensor, read);
    if (before != nullptr && !IsMadeInStep(*before)) continue;
    made_.insert(profile->Fingerprint());
    if (profile->min == 0 && profile->max == 0) {
      most_zeros_[profile->dtype] = std::max(most_zeros_[profile->dtype], profile->count);
    }
  }
}

bool ScalerTracer::IsMadeInStep(const v1::Tensor& tensor) const {
  const std::optional<TensorProfile> profile = TensorProfile::Of(tensor);
  if (!profile || made_.contains(profile->Fingerprint())) return true;
  // It may be a slice of a flat buffer that was cleared.
  const auto zeros = most_zeros_.find(profile->dtype);
  return ConstantOf(tensor) == 0 && zeros != most_zeros_.end() && zeros->second >= profile->count;
}

void ScalerTracer::FollowSpoilt(const v1::Call& call, IsSpoilt spoilt) {
  const std::vector<const v1::Tensor*> read = TensorsRead(call), given = TensorsGiven(call);
  // The sizes of the inputs that are spoilt, and of the others.
  absl::flat_hash_set<int64_t> spoilt_sizes, sound_sizes;
  for (const v1::Tensor* tensor : read) {
    (spoilt(*tensor) ? spoilt_sizes : sound_sizes).insert(CountOf(*tensor));
  }
  const bool backward = call.phase() == v1::PHASE_BACKWARD;
  if (!spoilt_sizes.empty()) {
    const auto floating = [](const v1::Tensor* tensor) { return Info(tensor->dtype()).floating(); };
    trace_.caught |= IsTorchScalerCheck(call);
    trace_.tested |=
        trace_.caught || (!backward && !call.has_collective() && !call.results().empty() &&
                          std::ranges::none_of(given, floating));
  }
  for (const v1::Write& write : call.writes()) {
    const v1::Tensor& before = TensorAt(call, write.before());
    if (spoilt(before) && !spoilt(TensorAt(call, write.after()))) NoteMended(before);
  }
  for (const v1::Tensor* tensor : given) {
    const std::optional<TensorProfile> profile = TensorProfile::Of(*tensor);
    if (!profile || !spoilt(*tensor)) continue;
    NanKeeper keeper{.place = PlaceOf(attempt_, call),
                     .values = profile->non_finite,
                     .tensor = UserName(*tensor)};
    const v1::Tensor* before = UpdatedFrom(call, *tensor, read);
    const bool blends = !TakesAsGradient(call, *tensor) && spoilt_sizes.contains(profile->count) &&
                        sound_sizes.contains(profile->count);
    if (before != nullptr && spoilt(*before)) {
      // State that is spoilt already remains the doing of the call that first spoilt it.
      const uint64_t old = TensorProfile::Of(*before).value_or(TensorProfile()).Fingerprint();
      for (const NanLeftovers* left : {&std::as_const(trace_.leftovers), &earlier_}) {
        const auto found = left->find(old);
        if (found != left->end() && found->second.manner == NanKeeper::Manner::kInPlace) {
          keeper = found->second;
        }
      }
      if (old == suspect_fingerprint_) suspect_fingerprint_ = profile->Fingerprint();
    } else if (blends && before != nullptr && !IsMadeInStep(*before)) {
      keeper.manner = NanKeeper::Manner::kInPlace;
      if (!trace_.suspect && profile->count > 1 && !IsLastingState(*tensor)) {
        trace_.suspect = keeper;
        suspect_fingerprint_ = profile->Fingerprint();
      }
    } else if (blends) {
      keeper.manner = NanKeeper::Manner::kBlends;
    }
    if (IsLastingState(*tensor) && !call.writes().empty() && trace_.kept.size() < kMostLeftovers) {
      trace_.kept.push_back(keeper);
    }
    Leave(profile->Fingerprint(), keeper);
  }
}

// The job has undone an update, or has cleared a buffer.
void ScalerTracer::NoteMended(const v1::Tensor& before) {
  if (IsLastingState(before)) {
    const std::string name = UserName(before);
    std::erase_if(trace_.kept, [&](const NanKeeper& keeper) { return keeper.tensor == name; });
  } else if (const std::optional<TensorProfile> profile = TensorProfile::Of(before);
             profile && !before.has_name() && profile->Fingerprint() == suspect_fingerprint_) {
    trace_.suspect.reset();
  }
}

// Tensors that are all NaNs look alike, so the call that is most like an update stands for them.
void ScalerTracer::Leave(uint64_t fingerprint, const NanKeeper& keeper) {
  const size_t room = kMostLeftovers * (keeper.manner == NanKeeper::Manner::kOther ? 1 : 2);
  if (trace_.leftovers.size() >= room) return;
  const auto [left, added] = trace_.leftovers.try_emplace(fingerprint, keeper);
  if (!added && keeper.manner > left->second.manner) left->second = keeper;
}

}  // namespace probe
