#include "comparator/analysis/compare/compare.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/completeness/capture_gaps.h"
#include "comparator/analysis/compare/call_pass.h"
#include "comparator/analysis/compare/reconciliation.h"

namespace probe {
namespace compare {
namespace {

// Rounding beyond this is worth tracing to the modules that add it.
constexpr double kNotableRounding = 1e-4;

void AddLeftovers(Comparison& whole, const LayerNames::Rules& used_layer_rules) {
  v1::Completeness& out = *whole.summary.mutable_completeness();
  if (whole.unreadable_files > 0) {
    AddGap(out, v1::Completeness::KIND_DAMAGED_DATA,
           Counted(whole.unreadable_files, "tensor") + " could not be read",
           "Restore them, or capture the run again.");
  }
  std::vector<std::string> unused;
  for (const auto& [own, other] : whole.options.data_mapping()) {
    if (!whole.used_mappings.contains(own))
      unused.push_back(absl::StrCat("\"", own, ": ", other, "\" in the data mapping"));
  }
  for (const auto& [owner, layer] : whole.options.layer_mapping()) {
    for (const auto& [child, other] : layer.children()) {
      if (!used_layer_rules.contains({owner, child})) {
        unused.push_back(absl::StrCat("\"", child, "\" under ", owner, " in the layer mapping"));
      }
    }
  }
  std::ranges::sort(unused);
  AddUnmatchedFilters(unused, out);
}

// A dump does not say how many ranks its job had.
bool WorldsDiffer(const StepPair& place) {
  const uint32_t own = place.tested.attempt->environment.world_size();
  const uint32_t other = place.reference.attempt->environment.world_size();
  return own != other && !place.tested.attempt->environment.torch_version().empty() &&
         !place.reference.attempt->environment.torch_version().empty();
}

// Compares each step by its calls and, where those leave a doubt, by its values.
class StepComparer {
 public:
  explicit StepComparer(Comparison& whole)
      : whole_(whole),
        values_(whole.tested, whole.reference, whole.options, whole.most_tensor_bytes,
                whole.summary),
        reconciler_(whole.options.exact()) {}

  absl::Status Add(const StepPlaces& step) {
    LayerNames mapped(whole_.options, used_layer_rules_);
    ABSL_ASSIGN_OR_RETURN(const LayerNames* layers, Learn(step, mapped));
    Divergences found;
    History after = history_;
    for (const StepPair& place : step.pairs) {
      ABSL_ASSIGN_OR_RETURN(const History history,
                            CompareCalls(whole_, place, layers, history_, found));
      after.Merge(history);
    }
    std::vector<CallFinding> calls = found.Ordered();
    const StepPair& first = step.pairs[0];
    const Scope scope = Scope::Of(first.tested.attempt->environment,
                                  first.reference.attempt->environment, whole_.options);
    const bool other_layout = WorldsDiffer(first);
    const bool doubtful = !calls.empty() || after.unlike || after.mixed || other_layout ||
                          whole_.summary.largest_rounding() > kNotableRounding;
    // A dump of level L1 has neither modules nor the names of tensors.
    const bool comparable =
        scope.values &&
        (scope.operators || (scope.modules && scope.level != "L1" && scope.level != "L2")) &&
        std::ranges::none_of(step.pairs, &StepPair::partial);
    std::optional<ValueOutcome> values;
    if (doubtful && comparable && !reconciler_.parted()) {
      // Ranks that only one of two alike jobs has were just not captured in the other.
      const bool joins = other_layout || (after.unlike && !scope.operators);
      ABSL_ASSIGN_OR_RETURN(values,
                            values_.Compare(joins ? step : PairedRanksOf(step), scope, layers));
      // A step may have no values, as that after a job's last one, in which it only prints its
      // loss.
      if (!values || values->computed)
        ranks_joined_ = ranks_joined_.value_or(true) && joins && values && values->every_rank;
      if (joins && values && values->every_rank) {
        whole_.summary.set_ranks(std::max<uint64_t>(
            whole_.summary.ranks(), std::max(step.tested.size(), step.reference.size())));
      }
    } else {
      values_.PassOver(after.noisy ? std::max(after.drift, 0x1p-24) : 0);
    }
    reconciler_.Add(std::move(calls), values, other_layout);
    reconciler_.CountUnlisted(found);
    history_ = after;
    history_.noisy |= after.unlike && !whole_.options.exact() && values && values->computed;
    history_.diverged = reconciler_.parted();
    return absl::OkStatus();
  }

  void Finish(const Places& places) {
    if (!ranks_joined_.value_or(false))
      AddGapsOf("", places.unpaired_ranks, *whole_.summary.mutable_completeness());
    reconciler_.Finish(whole_.summary);
    AddLeftovers(whole_, used_layer_rules_);
  }

 private:
  static StepPlaces PairedRanksOf(const StepPlaces& step) {
    StepPlaces paired{step.pairs};
    for (const StepPair& place : step.pairs) {
      paired.tested.push_back(place.tested);
      paired.reference.push_back(place.reference);
    }
    return paired;
  }

  // Returns `layers` once it knows the step's classes, or null if there is no mapping.
  absl::StatusOr<const LayerNames*> Learn(const StepPlaces& step, LayerNames& layers) {
    if (whole_.options.layer_mapping().empty()) return nullptr;
    for (const StepPair::Side& side : step.tested) {
      ABSL_ASSIGN_OR_RETURN(const auto cursor, whole_.tested.Open(*side.attempt, side.step));
      v1::Call call;
      for (bool more = true; more; layers.Learn(call)) {
        ABSL_ASSIGN_OR_RETURN(more, cursor->Next(call));
      }
    }
    return &layers;
  }

  Comparison& whole_;
  ValuePass values_;
  Reconciler reconciler_;
  History history_;
  LayerNames::Rules used_layer_rules_;
  // Every step that was compared by its values had all ranks in them. Unset until there is one.
  std::optional<bool> ranks_joined_;
};

}  // namespace
}  // namespace compare

v1::Filter FilterOf(const v1::CompareOptions& options) {
  v1::Filter filter;
  *filter.mutable_ranks() = options.ranks();
  *filter.mutable_steps() = options.steps();
  return filter;
}

absl::Status CompareRuns(RunSource& tested, RunSource& reference, const v1::CompareOptions& options,
                         int64_t most_tensor_bytes,
                         absl::FunctionRef<bool(v1::CompareResponse&)> take) {
  compare::Comparison whole{tested, reference, options, most_tensor_bytes, take};
  v1::CompareSummary& summary = whole.summary;
  ABSL_ASSIGN_OR_RETURN(const compare::Places places,
                        compare::PairPlaces(tested, reference, summary));
  for (const SourceAttempt& attempt : tested.attempts()) {
    whole.response.set_records_total(whole.response.records_total() + attempt.records);
  }
  compare::StepComparer steps(whole);
  for (const compare::StepPlaces& step : places.steps) ABSL_RETURN_IF_ERROR(steps.Add(step));

  const uint64_t paired = summary.identical() + summary.rounding() + summary.inherited() +
                          summary.introduced() + summary.without_values();
  const bool by_values = summary.values().agreeing() + summary.values().differing() > 0;
  if (!by_values &&
      (paired + summary.only_tested() == 0 || paired + summary.only_reference() == 0)) {
    const auto level = [](const compare::StepPair::Side& side) {
      return side.attempt->environment.level();
    };
    return absl::FailedPreconditionError(absl::StrCat(
        "there is no record that both runs could have: ", tested.name(), " is of level \"",
        level(places.steps[0].pairs[0].tested), "\" and has ", WithCommas(summary.only_tested()),
        ", and ", reference.name(), " is of level \"", level(places.steps[0].pairs[0].reference),
        "\" and has ", WithCommas(summary.only_reference())));
  }
  if (!by_values && paired == summary.without_values() &&
      summary.mode() != v1::ComparedPlace::MODE_STRUCTURE) {
    AddGap(*summary.mutable_completeness(), v1::Completeness::KIND_NOTHING_CHECKED,
           "no value could be compared",
           "Capture the same calls in both runs, with the task \"statistics\" or \"tensor\".");
  }
  steps.Finish(places);
  whole.response.set_records_done(whole.response.records_total());
  *whole.response.mutable_summary() = summary;
  return whole.Send(/*now=*/true);
}

}  // namespace probe
