#include "comparator/analysis/diagnosis/nan_trace.h"

#include <ranges>

#include "absl/strings/str_cat.h"
#include "common/record/across_ranks.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "common/record/record.h"

namespace probe {
namespace {

using Kind = NanSource::Kind;

constexpr int kMask = 0, kGarbage = 1;
constexpr size_t kMostTensors = 100'000;
constexpr size_t kMostSources = 10'000;
constexpr int kGuessDepth = 256;

bool OnlyBelow(NonFinite values) { return values.below && !values.nan && !values.above; }

uint64_t SizeKey(v1::DType dtype, int64_t count) { return absl::HashOf(dtype, count); }

uint64_t SizeKey(const v1::Tensor& tensor) {
  return SizeKey(tensor.dtype(), Layout::Of(tensor).ElementCount());
}

std::optional<TensorProfile> NonFiniteProfile(const v1::Call& call, uint32_t position) {
  const v1::Tensor& tensor = call.tensors(static_cast<int>(position));
  return NonFinite::Of(tensor).any() ? TensorProfile::Of(tensor) : std::nullopt;
}

// The same for a record and its backward one.
std::string TwinKey(const v1::Call& call) {
  return absl::StrCat(call.kind(), call.op().name().text(), ".", call.op().index());
}

// It shows values that other calls, recorded or not, have made.
bool IsWitness(const v1::Call& call) { return call.kind() >= v1::Call::KIND_MODULE; }

}  // namespace

struct NanTracer::Inputs {
  struct Use {
    Tensor* tensor;
    bool whole;
  };
  std::vector<Use> uses;
  Tensor* chief = nullptr;  // The one that matters most.
  NonFinite values;
  NonFinite numbers;
};

NanTracer::NanTracer(const Job& job, const SourceAttempt& attempt, CallCursor& cursor,
                     const NanLeftovers& earlier)
    : job_(job),
      attempt_(attempt),
      cursor_(cursor),
      earlier_(earlier),
      exchanges_(job, attempt.rank) {
  trace_.sources = {{Kind::kMask}, {Kind::kGarbage}};
}

int NanTracer::NewSource(Kind kind, const v1::Call& call, NonFinite values, int parent) {
  if (trace_.sources.size() < kMostSources) {
    NanSource& source =
        trace_.sources.emplace_back(kind, values, PlaceOf(attempt_, call), exchange_count_, parent);
    source.place.set_source(SourceLine(cursor_.Stack(call).value_or(std::vector<v1::Frame>())));
    source.overflow = kind == Kind::kMade && parent < 0 && MayBeScaledOverflow(call);
    overflowed_ |= source.overflow;
  }
  return static_cast<int>(trace_.sources.size()) - 1;
}

void NanTracer::Retire(const Tensor& tensor) {
  NanSource& source = trace_.sources[tensor.source];
  const bool may_be_meant = source.kind <= Kind::kOutside && !tensor.values.nan && !tensor.computed;
  if (!tensor.used && source.kind > Kind::kGarbage && !may_be_meant) source.survives = true;
}

int NanTracer::Weight(const Tensor& tensor) const {
  if (tensor.source <= kGarbage) return tensor.source;
  return tensor.values.nan ? 4 : tensor.values.above ? 3 : 2;
}

NanTracer::Tensor& NanTracer::Keep(uint64_t fingerprint, const Tensor& tensor) {
  auto [kept, added] = tensors_.try_emplace(fingerprint, tensor);
  order_.push_back(fingerprint);
  if (added) return kept->second;
  // Of two that look alike, an accident that is still about matters more than what follows it.
  Tensor& earlier = kept->second;
  if (earlier.source <= kGarbage || (earlier.used && tensor.source != kGarbage)) earlier = tensor;
  return earlier;
}

NanTracer::Tensor* NanTracer::Guess(NonFinite values) {
  int depth = 0;
  for (auto at = order_.rbegin(); at != order_.rend() && depth < kGuessDepth; ++at, ++depth) {
    const auto found = tensors_.find(*at);
    if (found == tensors_.end()) continue;
    Tensor& tensor = found->second;
    const bool fits = values.nan     ? tensor.values.nan
                      : values.above ? tensor.values.above
                                     : tensor.values.below;
    if (fits && !tensor.used_whole && tensor.source > kGarbage) return &tensor;
  }
  return nullptr;
}

int NanTracer::SourceOfUnknown(const v1::Call& call, uint32_t position,
                               const TensorProfile& profile) {
  const auto left = earlier_.find(profile.Fingerprint());
  if (left == earlier_.end()) {
    if (OnlyBelow(profile.non_finite)) return kMask;
    if (allocations_.contains(SizeKey(profile.dtype, profile.count))) return kGarbage;
  }
  const int number = NewSource(Kind::kOutside, call, profile.non_finite);
  NanSource& source = trace_.sources[number];
  if (left != earlier_.end()) source.left_by = &left->second;
  // Gradients that add up over several steps carry their overflow along. A dump lacks the autograd
  // nodes inside an API, in which one may begin.
  source.overflow = (overflowed_ || source.left_by != nullptr || IsFromDump(call)) &&
                    TakesAsGradient(call, call.tensors(static_cast<int>(position)));
  return number;
}

bool NanTracer::IsSpoilt(const v1::Tensor& tensor) const {
  if (!NonFinite::Of(tensor).any() || tensor.wrapped_number()) return false;
  const std::optional<TensorProfile> profile = TensorProfile::Of(tensor);
  const auto known = profile ? tensors_.find(profile->Fingerprint()) : tensors_.end();
  return known == tensors_.end() || known->second.source > kGarbage;
}

void NanTracer::Read(const v1::Call& call, uint32_t position, const TensorProfile& profile,
                     Inputs& inputs) {
  const NonFinite values = profile.non_finite;
  const auto known = tensors_.find(profile.Fingerprint());
  Tensor* tensor = known != tensors_.end() ? &known->second : Guess(values);
  const bool whole = known != tensors_.end() || tensor == nullptr;
  if (tensor == nullptr) {
    if (profile.count == 1 && !values.nan) {  // As torch.tensor(-inf) is.
      inputs.numbers |= values;
      return;
    }
    tensor = &Keep(profile.Fingerprint(), {SourceOfUnknown(call, position, profile), values});
  }
  inputs.uses.push_back({tensor, whole});
  inputs.values |= values;
  const auto order = [&](const Tensor* t) { return std::pair(Weight(*t), -t->source); };
  if (inputs.chief == nullptr || order(tensor) > order(inputs.chief)) inputs.chief = tensor;
}

void NanTracer::UseUp(const Inputs& inputs, bool passed_on) {
  for (const auto& [tensor, whole] : inputs.uses) {
    // The results are counted as the chief input's, so another accident in them must stay open.
    if (passed_on && tensor->source != inputs.chief->source && !OnlyBelow(tensor->values)) continue;
    tensor->used = true;
    tensor->used_whole = tensor->used_whole || whole;
  }
}

NanTracer::Tensor NanTracer::Derive(const v1::Call& call, const Inputs& inputs, NonFinite values) {
  const ValueRole role = ValueRoleOf(call);
  const bool computes = role == ValueRole::kComputes;
  const auto begin = [&](Kind kind, int parent = -1) {
    return Tensor{NewSource(kind, call, values, parent), values, computes};
  };
  if (role == ValueRole::kAllocates) return {kGarbage, values};
  const Tensor* chief = inputs.chief;
  const bool is_new = values.nan ? !inputs.values.nan : values.above && !inputs.values.above;
  if (is_new || chief == nullptr) {
    if (!computes && (values.nan ? inputs.numbers.nan : values.above && inputs.numbers.above)) {
      return begin(Kind::kFilled);
    }
    const auto saved = call.gradient() ? saved_.find(TwinKey(call)) : saved_.end();
    const Tensor* earlier = saved != saved_.end() ? &saved->second
                            : IsWitness(call)     ? Guess(values)
                                                  : nullptr;
    if (earlier != nullptr && (earlier->values.nan || !values.nan))
      return {earlier->source, values, true};
    if (chief == nullptr) chief = earlier;
  }
  if (chief == nullptr) {
    if (OnlyBelow(values) && inputs.numbers.infinite()) return {kMask, values};
    return begin(call.results().empty() && IsWitness(call) ? Kind::kOutside : Kind::kMade);
  }
  if (chief->source == kGarbage)
    return computes ? begin(Kind::kGarbageRead) : Tensor{kGarbage, values};
  if (is_new) return begin(Kind::kMade, chief->source);
  return {chief->source, values, chief->computed || computes};
}

void NanTracer::FollowCall(const v1::Call& call) {
  const ValueRole role = ValueRoleOf(call);
  Inputs inputs;
  ForEachInput(call, [&](const v1::Value& value, bool read) {
    if (!value.has_tensor()) {
      inputs.numbers |= NonFinite::Of(value.real());
    } else if (const std::optional<TensorProfile> profile = NonFiniteProfile(call, value.tensor());
               !profile) {
      return;
    } else if (call.tensors(static_cast<int>(value.tensor())).wrapped_number()) {
      inputs.numbers |= profile->non_finite;
    } else if (read) {
      Read(call, value.tensor(), *profile, inputs);
    } else if (const auto old = tensors_.find(profile->Fingerprint());
               old != tensors_.end() && role <= ValueRole::kOverwrites &&
               old->second.source > kGarbage) {
      // A buffer that was poisoned on purpose is done with; gradients that were zeroed are not.
      old->second.used |=
          trace_.sources[old->second.source].kind <= Kind::kOutside && !old->second.computed;
    }
  });

  bool gives_numbers = false;
  std::vector<TensorProfile> outputs;
  bool passed_on = false;
  ForEachOutput(call, [&](uint32_t position) {
    const v1::Tensor& tensor = call.tensors(static_cast<int>(position));
    gives_numbers = gives_numbers || (Info(tensor.dtype()).floating() && TensorProfile::Of(tensor));
    const std::optional<TensorProfile> profile = NonFiniteProfile(call, position);
    if (!profile) return;
    passed_on = true;
    if (!IsWitness(call) || !tensors_.contains(profile->Fingerprint())) outputs.push_back(*profile);
  });
  std::vector<Tensor> derived;
  for (const TensorProfile& output : outputs) {
    // All that one call makes has one source.
    const bool alike = !derived.empty() && derived.back().values.nan == output.non_finite.nan &&
                       derived.back().values.above == output.non_finite.above;
    derived.push_back(alike ? derived.back() : Derive(call, inputs, output.non_finite));
    derived.back().values = output.non_finite;
  }
  const Tensor* chief = derived.empty() ? inputs.chief : derived.data();
  if (chief != nullptr && chief->source > kGarbage && !call.gradient() && IsFromDump(call) &&
      saved_.size() < kMostTensors) {
    saved_[TwinKey(call)] = *chief;
  }
  // A dump shows nothing of what an assignment leaves behind.
  NonFinite assigned = inputs.numbers;
  if (call.op().name().text() == "Tensor.__setitem__" && (assigned.nan || assigned.above)) {
    Keep(call.sequence(), {NewSource(Kind::kFilled, call, assigned), assigned});
  }
  // A test such as isnan uses nothing up, nor does a module that hands on what is known already.
  if (gives_numbers && (!passed_on || !outputs.empty())) UseUp(inputs, passed_on);
  for (size_t i = 0; i < outputs.size(); ++i) Keep(outputs[i].Fingerprint(), derived[i]);
}

void NanTracer::FollowExchange(const v1::Call& call, const Exchange& exchange) {
  Inputs inputs;
  for (const uint32_t position : exchange.inputs) {
    if (const auto profile = NonFiniteProfile(call, position)) {
      Read(call, position, *profile, inputs);
    }
  }
  const Tensor own = inputs.chief == nullptr ? Tensor() : *inputs.chief;
  if (inputs.chief != nullptr) {
    trace_.given[exchange.key] = own.source;
  } else if (inputs.numbers.any()) {
    trace_.given[exchange.key] = kMask;
  }
  if (!exchange.outputs.empty() || OnlyBelow(inputs.values)) UseUp(inputs, /*passed_on=*/true);
  std::optional<int> received;
  for (const uint32_t position : exchange.outputs) {
    const std::optional<TensorProfile> profile = NonFiniteProfile(call, position);
    if (!profile) continue;
    const NonFinite values = profile->non_finite;
    Tensor output{own.source, values, own.computed};
    if (own.source <= kGarbage || Weight(own) < Weight({INT_MAX, values})) {
      if (!received) {
        received = NewSource(Kind::kReceived, call, values);
        NanSource& source = trace_.sources[*received];
        source.exchange = exchange.key;
        source.all_parts = !exchange.key.empty() && !exchange.message() &&
                           std::ranges::all_of(*exchange.ranks, [&](uint32_t rank) {
                             return job_.contains(rank) && IsWhole(*job_.at(rank), call.step());
                           });
        // The sum may have overflowed, or the gradients of a rank that was not recorded.
        const bool of_gradients =
            call.phase() == v1::PHASE_BACKWARD || scaler_.backward_has_begun();
        source.overflow = of_gradients && (!source.all_parts || MayBeScaledOverflow(call));
      }
      output.source = *received;
      trace_.sources[*received].values |= values;
    }
    Keep(profile->Fingerprint(), output);
  }
}

// Where there are operators, the records around them would only say the same again.
bool NanTracer::Passes(const v1::Call& call) {
  if (IsJudgedAcrossRanks(call)) return true;
  if (call.kind() == v1::Call::KIND_API) registered_api_ = ApiName(call);
  if (call.kind() <= v1::Call::KIND_OPERATOR) {
    return !registered_api_.empty() && !call.has_collective() && ApiName(call) == registered_api_;
  }
  return call.kind() != v1::Call::KIND_API && call.kind() != v1::Call::KIND_SAVED &&
         !IsFromDump(call);
}

void NanTracer::Add(const v1::Call& call) {
  purposes_.Note(call);
  const std::vector<Exchange> exchanges = exchanges_.Read(call);
  if (exchanges.empty() && Passes(call)) return;
  bool measured = false, non_finite = false;
  for (const v1::Tensor& tensor : call.tensors()) {
    measured = measured || tensor.has_statistics() || tensor.reported().has_max();
    non_finite = non_finite || NonFinite::Of(tensor).any();
  }
  trace_.calls += measured ? 1 : 0;
  const bool assigns = call.op().name().text() == "Tensor.__setitem__";
  const bool allocates = (!measured || non_finite) && ValueRoleOf(call) == ValueRole::kAllocates;
  if ((non_finite || assigns || allocates) && purposes_.Of(call) == Purpose::kRehearsal) {
    exchange_count_ += exchanges.empty() ? 0 : 1;
    return;
  }
  if (call.kind() == v1::Call::KIND_PARAMETER_GRADIENTS) {
    if (non_finite && gradients_.size() < kMostSources) gradients_.push_back(call);
  } else if (non_finite || assigns) {
    if (exchanges.empty()) FollowCall(call);
    for (const Exchange& exchange : exchanges) FollowExchange(call, exchange);
  }
  exchange_count_ += exchanges.empty() ? 0 : 1;
  scaler_.Add(call, [&](const v1::Tensor& tensor) { return non_finite && IsSpoilt(tensor); });

  for (const v1::Write& write : call.writes()) {
    const auto fresh = allocations_.find(SizeKey(call.tensors(static_cast<int>(write.before()))));
    if (fresh != allocations_.end() && --fresh->second == 0) allocations_.erase(fresh);
  }
  if (allocates && allocations_.size() < kMostTensors) {
    ForEachOutput(
        call, [&](uint32_t at) { ++allocations_[SizeKey(call.tensors(static_cast<int>(at)))]; });
  }
  for (; order_.size() > kMostTensors; order_.pop_front()) {
    if (const auto oldest = tensors_.extract(order_.front())) Retire(oldest.mapped());
  }
}

NanTrace NanTracer::Finish() && {
  for (const v1::Call& call : std::views::reverse(gradients_)) FollowCall(call);
  for (const auto& [fingerprint, tensor] : tensors_) Retire(tensor);
  trace_.scaler = std::move(scaler_).Finish();
  return std::move(trace_);
}

}  // namespace probe
