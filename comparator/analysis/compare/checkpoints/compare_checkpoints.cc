#include "comparator/analysis/compare/checkpoints/compare_checkpoints.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/text.h"
#include "common/completeness/completeness.h"
#include "common/operators/operator_name.h"
#include "common/record/dtype.h"
#include "common/record/record.h"
#include "comparator/analysis/compare/checkpoints/key_pairing.h"
#include "comparator/analysis/compare/checkpoints/saved_difference.h"
#include "comparator/analysis/compare/divergences.h"
#include "comparator/analysis/compare/values/names.h"

namespace probe {
namespace compare {
namespace {

// In unit roundoffs of float32, or of float64 between two tensors of that. It is about what another
// order of summation leaves after a few steps.
constexpr double kSavedNoise = 64;
// In unit roundoffs of the coarser dtype. A conversion loses more than this only to underflow.
constexpr double kSoundConversion = 2;
constexpr int kMostSavedSettings = 20;

bool IsPlain(const SavedValue& value) {
  return value.kind == SavedValue::Kind::kNumber || value.kind == SavedValue::Kind::kText;
}

std::string Described(const SavedValue& value) {
  return value.kind == SavedValue::Kind::kTensor ? DescribeTensor(value.dtype, value.shape)
                                                 : value.text;
}

double NoiseOf(const Difference& difference) {
  return kSavedNoise * std::min(difference.roundoff, Info(v1::DTYPE_FLOAT32).unit_roundoff());
}

// A float32 that counts steps is exact.
bool IsCount(const SavedPair& pair, const Difference& difference) {
  return difference.count == 1 && pair.tested->dtype == pair.reference->dtype &&
         difference.peak == std::round(difference.peak) && difference.peak_error >= 1;
}

class CheckpointComparison {
 public:
  explicit CheckpointComparison(bool exact) : exact_(exact) {}

  absl::Status Add(const SavedPair& pair) {
    if (pair.tested == nullptr || pair.reference == nullptr) {
      AddLone(pair);
      return absl::OkStatus();
    }
    const SavedValue &own = *pair.tested, &other = *pair.reference;
    if (own.kind == SavedValue::Kind::kUnreadable || other.kind == SavedValue::Kind::kUnreadable) {
      const SavedValue& unreadable = own.kind == SavedValue::Kind::kUnreadable ? own : other;
      if (unreadable_++ == 0) first_unreadable_ = absl::StrCat(pair.name, " is ", unreadable.text);
    } else if (IsPlain(own) && IsPlain(other)) {
      AddPlain(pair);
    } else if (own.kind != other.kind || own.shape != other.shape ||
               Info(own.dtype).parts() != Info(other.dtype).parts()) {
      Report(pair, v1::Divergence::CAUSE_SHAPE, Against(pair));
    } else {
      ABSL_ASSIGN_OR_RETURN(const SavedDifference difference, MeasureSaved(own, other));
      AddTensors(pair, difference);
    }
    return absl::OkStatus();
  }

  v1::CompareSummary Finish(const std::vector<std::string>& notes) && {
    v1::Completeness& completeness = *summary_.mutable_completeness();
    completeness.mutable_notes()->Add(notes.begin(), notes.end());
    AddFindings();
    summary_.set_mode(v1::ComparedPlace::MODE_TENSOR);
    summary_.set_largest_rounding(summary_.values().largest_rounding());
    if (unlisted_ > 0) {
      completeness.add_notes(absl::StrCat("Passed over ", Counted(unlisted_, "further plain value"),
                                          " in which the checkpoints differ, beginning with ",
                                          first_unlisted_, ". --exact lists them."));
    }
    if (unreadable_ > 0) {
      AddGap(completeness, v1::Completeness::KIND_UNPAIRED,
             Counted(unreadable_, "tensor") + " could not be compared",
             "Save whole, dense tensors, or save shards with torch.distributed.checkpoint.",
             first_unreadable_);
    }
    if (summary_.values().agreeing() == 0 && summary_.divergences().empty()) {
      AddGap(completeness, v1::Completeness::KIND_NOTHING_CHECKED, "no tensor could be compared",
             "Give two checkpoints that hold weights.");
    }
    return std::move(summary_);
  }

 private:
  static std::string Against(const SavedPair& pair) {
    return absl::StrCat(pair.name, " is ", Described(*pair.tested), ", against ",
                        Described(*pair.reference), " in the reference");
  }

  void AddLone(const SavedPair& pair) {
    const SavedValue& value = pair.tested != nullptr ? *pair.tested : *pair.reference;
    if (IsPlain(value) && !exact_) return PassOver(pair);
    Report(pair, v1::Divergence::CAUSE_SHAPE,
           absl::StrCat("only the ", pair.tested != nullptr ? "tested checkpoint" : "reference",
                        " has ", pair.name, ", which is ", Described(value)));
  }

  void AddPlain(const SavedPair& pair) {
    const SavedValue &own = *pair.tested, &other = *pair.reference;
    const bool numbers = own.kind == SavedValue::Kind::kNumber && other.kind == own.kind;
    if (own.kind == other.kind && own.text == other.text) return;
    // A schedule may be computed in another order, and 0 may be saved as 0.0.
    const Difference apart = ByNumbers(own.number, other.number, /*discrete=*/false);
    if (numbers && !exact_ && apart.Overall() <= apart.roundoff && apart.error < 1) return;
    // The other flags only choose a kernel.
    const bool setting =
        BelongsToOptimizer(own) &&
        (numbers || IsOneOf(own.path.back(), {"maximize", "amsgrad", "nesterov", "centered",
                                              "decoupled_weight_decay"}));
    if (exact_ || setting) {
      Report(pair, v1::Divergence::CAUSE_ARGUMENTS, Against(pair));
    } else if (summary_.settings_size() < kMostSavedSettings) {
      AddSetting(pair.name, own.text, other.text);
    } else {
      PassOver(pair);
    }
  }

  void AddTensors(const SavedPair& pair, const SavedDifference& difference) {
    const std::string_view own_type = Info(pair.tested->dtype).name;
    const std::string_view other_type = Info(pair.reference->dtype).name;
    if (own_type != other_type && !std::exchange(dtypes_differ_, true)) {
      AddSetting("dtype", own_type, other_type).set_call(pair.name);
    }
    const Difference& whole = difference.whole;
    const double error = whole.Relative(), excess = difference.beyond_conversion.Relative();
    const bool strict = exact_ || whole.discrete || IsCount(pair, whole);
    const bool rounding = !strict && excess <= NoiseOf(whole);
    const bool underflows = error > kSoundConversion * whole.roundoff + NoiseOf(whole);
    v1::CompareSummary::Values& values = *summary_.mutable_values();
    if (whole.identical || (rounding && !underflows)) {
      values.set_agreeing(values.agreeing() + 1);
      if (error <= values.largest_rounding()) return;
      values.set_largest_rounding(error);
      return values.set_roughest(pair.name);
    }

    std::string reason = absl::StrCat(pair.name, " differs by ", Brief(error), " (relative)");
    if (whole.non_finite_differ) {
      reason = pair.name + " differs in its NaNs or infinities";
    } else if (rounding) {
      absl::StrAppend(&reason, ", because its values are too small for one of ", own_type, " and ",
                      other_type);
    } else if (whole.discrete || IsCount(pair, whole)) {
      reason = absl::StrCat(pair.name, " has other values, by up to ",
                            Brief(std::max(whole.peak_error, 1.0)));
    } else if (difference.factor) {
      absl::StrAppendFormat(&reason, ": it is %.6g times the reference", *difference.factor);
    } else if (own_type != other_type && !exact_) {
      absl::StrAppend(&reason, ", which is more than a conversion between ", own_type, " and ",
                      other_type, " explains");
    }
    v1::Divergence& finding = Report(
        pair, rounding ? v1::Divergence::CAUSE_ROUNDING : v1::Divergence::CAUSE_WEIGHTS, reason);
    finding.set_error(error);
    if (strict || whole.non_finite_differ) return;
    finding.set_allowed(NoiseOf(whole) +
                        (rounding ? kSoundConversion * whole.roundoff : error - excess));
  }

  v1::CompareSummary::Setting& AddSetting(std::string_view name, std::string_view tested,
                                          std::string_view reference) {
    v1::CompareSummary::Setting& setting = *summary_.add_settings();
    setting.set_name(name);
    setting.set_tested(tested);
    setting.set_reference(reference);
    return setting;
  }

  void PassOver(const SavedPair& pair) {
    if (unlisted_++ == 0) first_unlisted_ = pair.name;
  }

  v1::Divergence& Report(const SavedPair& pair, v1::Divergence::Cause cause, std::string reason) {
    v1::Divergence& finding = findings_.emplace_back();
    const SavedValue& value = pair.tested != nullptr ? *pair.tested : *pair.reference;
    finding.set_cause(cause);
    finding.set_name(SavedName(value));
    if (pair.reference != nullptr) finding.set_reference_name(SavedName(*pair.reference));
    finding.set_value(pair.name);
    finding.set_reason(std::move(reason));
    finding.set_calls(1);
    finding.set_changes_values(true);
    if (BelongsToOptimizer(value)) {
      finding.set_phase(v1::PHASE_OPTIMIZER);
    } else if (!IsPlain(value)) {
      finding.set_module(OwnerOf(CanonicalName(value.path.empty() ? "" : value.path.back())));
    }
    v1::CompareSummary::Values& values = *summary_.mutable_values();
    if (!IsPlain(value)) values.set_differing(values.differing() + 1);
    return finding;
  }

  // A checkpoint has no order of time, so the model comes before the optimizer, and a greater error
  // before a lesser one.
  void AddFindings() {
    std::ranges::stable_sort(findings_, {}, [](const v1::Divergence& finding) {
      return std::pair(finding.phase() == v1::PHASE_OPTIMIZER, -finding.error());
    });
    const size_t listed = std::min(findings_.size(), Divergences::kMost);
    summary_.mutable_divergences()->Add(findings_.begin(),
                                        findings_.begin() + static_cast<int64_t>(listed));
    if (listed == findings_.size()) return;
    summary_.mutable_completeness()->add_notes(absl::StrCat(
        "Only ", WithCommas(listed), " of ", Counted(findings_.size(), "finding"), " are listed."));
  }

  const bool exact_;
  v1::CompareSummary summary_;
  std::vector<v1::Divergence> findings_;
  bool dtypes_differ_ = false;
  uint64_t unreadable_ = 0, unlisted_ = 0;
  std::string first_unreadable_, first_unlisted_;
};

}  // namespace
}  // namespace compare

absl::StatusOr<v1::CompareSummary> CompareCheckpoints(
    const Checkpoint& tested, const Checkpoint& reference, bool exact,
    absl::FunctionRef<void(uint64_t, uint64_t)> progress) {
  const compare::KeyPairing pairing = compare::PairKeys(tested, reference);
  compare::CheckpointComparison comparison(exact);
  for (uint64_t done = 0; const compare::SavedPair& pair : pairing.pairs) {
    progress(done++, pairing.pairs.size());
    ABSL_RETURN_IF_ERROR(comparison.Add(pair));
  }
  return std::move(comparison).Finish(pairing.notes);
}

}  // namespace probe
