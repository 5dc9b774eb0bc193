#include "comparator/analysis/diagnosis/first_nan.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/completeness/completeness.h"
#include "common/record/record.h"
#include "comparator/analysis/diagnosis/nan_trace.h"
#include "comparator/analysis/diagnosis/overflow_history.h"

namespace probe {
namespace {

using Kind = NanSource::Kind;

constexpr int kMostOrigins = 64;
constexpr size_t kMostHops = 64;
constexpr size_t kMostAncestors = 256;

bool Before(const NanSource* a, const NanSource* b) {
  const auto order = [](const NanSource* s) {
    return std::tuple(s->exchanges_before, s->place.sequence(), s->place.rank());
  };
  return order(a) < order(b);
}

// The traces of all ranks in one step, joined at their exchanges.
class Descent {
 public:
  enum class Fate {
    kLasting,
    kVanished,  // It is an accident, and later calls made it finite or torch's scaler caught it.
    kOverflow,  // It is what a loss scaler is there to discard.
  };

  Descent(std::map<uint32_t, NanTrace> traces, const ScaledStep& step)
      : traces_(std::move(traces)), scaler_caught_(step.caught) {
    for (const auto& [rank, trace] : traces_) {
      for (const auto& [key, source] : trace.given) givers_[key].push_back(&trace.sources[source]);
    }
    for (const auto& [rank, trace] : traces_) {
      for (const NanSource& source : trace.sources) {
        const NanSource* root = source.survives || step.tested ? Root(source) : nullptr;
        if (root != nullptr && root->overflow && (step.scaled() || root->left_by != nullptr)) {
          overflows_.insert(root);
        }
      }
    }
  }

  // For each rank, where the first non-finite value with that fate there was born.
  std::vector<v1::NanOrigin> Origins(Fate fate) {
    std::vector<const NanSource*> roots;
    for (const auto& [rank, trace] : traces_) {
      for (const NanSource& source : trace.sources) {
        const NanSource* root = source.survives || fate != Fate::kLasting ? Root(source) : nullptr;
        if (root == nullptr || !Has(*root, fate)) continue;
        if (std::ranges::count(roots, root) == 0) roots.push_back(root);
        break;
      }
    }
    std::ranges::sort(roots, Before);
    std::vector<v1::NanOrigin> origins;
    for (const NanSource* root : roots) {
      if (origins.size() == kMostOrigins) break;
      origins.push_back(root->left_by != nullptr ? OriginOf(*root->left_by)
                                                 : Describe(*root, fate == Fate::kVanished));
    }
    return origins;
  }

 private:
  const NanSource* Parent(const NanSource& source) const {
    return source.parent < 0 ? nullptr : &traces_.at(source.place.rank()).sources[source.parent];
  }

  bool Caught(const NanSource& root) const {
    return scaler_caught_ && root.place.phase() == v1::PHASE_BACKWARD;
  }

  // What only masks lead to, and then vanishes, is part of masking.
  bool IsAccident(const NanSource& root) const {
    return Caught(root) || (root.kind >= Kind::kGarbageRead && root.parent < 0 &&
                            (root.values.nan || root.values.above));
  }

  bool Has(const NanSource& root, Fate fate) const {
    if (overflows_.contains(&root)) return fate == Fate::kOverflow;
    return fate == Fate::kLasting ? !Caught(root) : fate == Fate::kVanished && IsAccident(root);
  }

  // Null if it stems from nothing but masks or unwritten memory.
  const NanSource* Root(const NanSource& source) {
    if (source.kind <= Kind::kGarbage) return nullptr;
    // The entry ends a cycle, which only records that do not belong together can make.
    if (const auto [known, added] = roots_.try_emplace(&source, &source); !added)
      return known->second;
    const NanSource* root = nullptr;
    if (const NanSource* parent = Parent(source)) root = Root(*parent);
    bool meant = false;
    if (const auto givers = givers_.find(source.exchange);
        !source.exchange.empty() && givers != givers_.end()) {
      for (const NanSource* giver : givers->second) {
        const NanSource* other = Root(*giver);
        meant = meant || other == nullptr;
        if (other != nullptr && (root == nullptr || Before(other, root))) root = other;
      }
    }
    const bool maskable =
        source.kind == Kind::kReceived && !source.values.nan && !source.values.above;
    if (root == nullptr && !(source.kind == Kind::kReceived && meant) &&
        !(maskable && !source.all_parts))
      root = &source;
    return roots_[&source] = root;
  }

  void Explain(const NanSource& root, v1::NanOrigin& origin) const {
    const std::string value = ValueText(root.values);
    const auto set = [&](v1::NanOrigin::Kind kind, const auto&... words) {
      origin.set_kind(kind);
      origin.set_reason(absl::StrCat(words...));
    };
    switch (root.kind) {
      case Kind::kOutside:
        return set(v1::NanOrigin::KIND_INPUT, "it met ", value,
                   " that no recorded call had made: from the data, a weight, code that was not "
                   "captured, or an earlier step that was not recorded");
      case Kind::kGarbageRead:
        return set(v1::NanOrigin::KIND_UNINITIALISED, "it got ", value,
                   " by computing with memory that no recorded call had written");
      case Kind::kFilled:
        return set(v1::NanOrigin::KIND_COMPUTED, "it wrote ", value,
                   " that it was given as a number");
      case Kind::kReceived:
        return root.all_parts ? set(v1::NanOrigin::KIND_COMPUTED, "it gave ", value,
                                    ", though every rank's input was finite")
                              : set(v1::NanOrigin::KIND_RECEIVED, "it brought ", value,
                                    " that no recorded rank had given to it");
      default:
        return set(v1::NanOrigin::KIND_COMPUTED, "it made ", value,
                   root.parent < 0 ? " from finite tensors"
                                   : " from a mask's infinities, as when a whole row is masked");
    }
  }

  v1::NanOrigin Describe(const NanSource& root, bool vanished) {
    v1::NanOrigin origin;
    *origin.mutable_place() = root.place;
    origin.set_value(ValueWord(root.values));
    Explain(root, origin);
    origin.set_vanished(vanished);
    if (vanished) {
      absl::StrAppend(origin.mutable_reason(), Caught(root) ? "; the gradient scaler caught it"
                                                            : "; later calls made it finite again");
    }
    std::vector<const NanSource*> hops;
    for (const auto& [rank, trace] : traces_) {
      bool reached = rank == root.place.rank(), is_nan = reached && root.values.nan;
      for (const NanSource& source : trace.sources) {
        if (&source == &root || Root(source) != &root) continue;
        if (!reached || (source.values.nan && !is_nan)) hops.push_back(&source);
        reached = true;
        is_nan = is_nan || source.values.nan;
      }
      if (reached) origin.add_reached_ranks(rank);
    }
    std::ranges::sort(hops, Before);
    hops.resize(std::min(hops.size(), kMostHops));
    for (const NanSource* source : hops) {
      v1::NanOrigin::Hop& hop = *origin.add_path();
      *hop.mutable_place() = source->place;
      hop.set_event(source->kind == Kind::kReceived
                        ? absl::StrCat("reached rank ", source->place.rank())
                        : "became a NaN");
    }
    return origin;
  }

  const std::map<uint32_t, NanTrace> traces_;
  const bool scaler_caught_;
  absl::flat_hash_set<const NanSource*> overflows_;  // Roots.
  absl::flat_hash_map<std::string, std::vector<const NanSource*>> givers_;
  absl::flat_hash_map<const NanSource*, const NanSource*> roots_;
};

// Reads the step again for the call itself, and for the modules, which are recorded as they return.
absl::Status AddCall(RunSource& source, const SourceAttempt& attempt, v1::NanOrigin& origin) {
  ABSL_ASSIGN_OR_RETURN(const auto cursor, source.Open(attempt, origin.place().step()));
  std::vector<std::string> ancestors;
  if (!origin.place().module().empty()) ancestors.push_back(origin.place().module());
  for (v1::Call call;
       !origin.has_call() || (!ancestors.empty() && ancestors.size() < kMostAncestors);) {
    ABSL_ASSIGN_OR_RETURN(const bool more, cursor->Next(call));
    if (!more) break;
    if (call.sequence() == origin.place().sequence()) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Frame> stack, cursor->Stack(call));
      origin.mutable_stack()->Assign(stack.begin(), stack.end());
      origin.mutable_place()->set_source(SourceLine(stack));
      *origin.mutable_call() = call;
    } else if (origin.has_call() && call.kind() == v1::Call::KIND_MODULE &&
               CallName(call) == ancestors.back()) {
      if (!call.has_module()) break;
      ancestors.push_back(ModuleName(call));
    }
  }
  origin.mutable_ancestors()->Assign(ancestors.rbegin(), ancestors.rend());
  return absl::OkStatus();
}

absl::StatusOr<NanTrace> Trace(RunSource& source, const Job& job, const SourceAttempt& attempt,
                               uint64_t step, const NanLeftovers& earlier,
                               absl::FunctionRef<bool()> cancelled) {
  ABSL_ASSIGN_OR_RETURN(const auto cursor, source.Open(attempt, step));
  NanTracer tracer(job, attempt, *cursor, earlier);
  v1::Call call;
  for (uint64_t count = 0;; ++count) {
    if (count % 4096 == 0 && cancelled()) return absl::CancelledError();
    ABSL_ASSIGN_OR_RETURN(const bool more, cursor->Next(call));
    if (!more) return std::move(tracer).Finish();
    tracer.Add(call);
  }
}

absl::Status SearchJob(RunSource& source, const Job& job, absl::FunctionRef<bool()> cancelled,
                       v1::FindFirstNanResponse& response) {
  std::set<uint64_t> steps;
  for (const auto& [rank, attempt] : job)
    steps.insert(attempt->steps.begin(), attempt->steps.end());
  std::vector<v1::NanOrigin> origins, vanished;
  OverflowHistory history;
  for (auto step = steps.begin(); step != steps.end() && origins.empty(); ++step) {
    std::map<uint32_t, NanTrace> traces;
    std::map<uint32_t, ScalerTrace> scalers;
    for (const auto& [rank, attempt] : job) {
      if (!HasStep(*attempt, *step)) continue;
      ABSL_ASSIGN_OR_RETURN(
          traces[rank], Trace(source, job, *attempt, *step, history.Leftovers(rank), cancelled));
      response.set_calls(response.calls() + traces[rank].calls);
      scalers[rank] = std::move(traces[rank].scaler);
    }
    response.set_steps(response.steps() + 1);
    Descent descent(std::move(traces), ScaledStep::Of(scalers));
    std::vector<v1::NanOrigin> lasting = descent.Origins(Descent::Fate::kLasting);
    if (lasting.empty() && vanished.empty()) vanished = descent.Origins(Descent::Fate::kVanished);
    origins = history.Add(std::move(scalers), descent.Origins(Descent::Fate::kOverflow),
                          std::move(lasting));
  }
  if (origins.empty()) origins = history.Finish();
  if (const std::string note = history.Note(); !note.empty()) {
    response.mutable_completeness()->add_notes(note);
  }
  if (origins.empty()) {
    origins = std::move(vanished);
  } else if (!vanished.empty()) {
    const v1::CallPlace& place = vanished.front().place();
    response.mutable_completeness()->add_notes(
        absl::StrCat("Passed over ", place.name(), " on rank ", place.rank(), " in step ",
                     place.step(), ": ", vanished.front().reason(), "."));
  }
  for (v1::NanOrigin& origin : origins) {
    if (response.origins_size() == kMostOrigins) break;
    ABSL_RETURN_IF_ERROR(AddCall(source, *job.at(origin.place().rank()), origin));
    *response.add_origins() = std::move(origin);
  }
  return absl::OkStatus();
}

// Task overflow_check keeps nothing of a job that is sound.
bool SendsOnlyOverflows(const std::vector<SourceAttempt>& attempts) {
  return !attempts.empty() && std::ranges::all_of(attempts, [](const SourceAttempt& attempt) {
    return attempt.environment.task() == "overflow_check";
  });
}

}  // namespace

absl::StatusOr<v1::FindFirstNanResponse> FindFirstNan(RunSource& source,
                                                      absl::FunctionRef<bool()> cancelled) {
  v1::FindFirstNanResponse response;
  *response.mutable_completeness() = source.completeness();
  for (const Job& job : JobsOf(source.attempts())) {
    ABSL_RETURN_IF_ERROR(SearchJob(source, job, cancelled, response));
  }
  if (response.calls() == 0 && !SendsOnlyOverflows(source.attempts())) {
    AddGap(*response.mutable_completeness(), v1::Completeness::KIND_NOTHING_CHECKED,
           "no record has statistics to search",
           "Capture those ranks and steps with the task \"statistics\" or \"tensor\".");
  }
  return response;
}

}  // namespace probe
