#include "comparator/rules/remarks.h"

#include "absl/strings/str_cat.h"
#include "common/record/dtype.h"
#include "common/record/record.h"
#include "common/record/verdict.h"
#include "comparator/rules/policy.h"
#include "comparator/rules/profile.h"

namespace probe {

void AttributeOverflow(const v1::Call& call, v1::Verdict& verdict) {
  const auto non_finite = [](const v1::Tensor& tensor) { return NonFinite::Of(tensor).any(); };
  if (verdict.reference().empty() || std::ranges::none_of(call.tensors(), non_finite)) return;
  NonFinite in, out;
  ForEachOutput(call, [&](uint32_t position) { out |= NonFinite::Of(call.tensors(position)); });
  ForEachInput(call, [&](const v1::Value& value, bool read) {
    if (!read) return;
    in |= value.has_tensor() ? NonFinite::Of(call.tensors(value.tensor()))
                             : NonFinite::Of(value.real());
  });
  const auto made = [](const v1::OutputCheck& check) {
    return check.device().non_finite_made() > 0;
  };
  if (std::ranges::any_of(verdict.outputs(), made) && out.any()) {
    verdict.set_overflow(v1::OVERFLOW_DEVICE);
    absl::StrAppend(verdict.mutable_reason(), "; the overflow is the device's");
  } else if (in.nan || (in.above && !out.nan)) {
    if (out.any()) verdict.set_overflow(v1::OVERFLOW_INHERITED);
  } else if (out.nan || out.above || (out.below && !in.below)) {
    verdict.set_overflow(v1::OVERFLOW_MATHEMATICS);
    absl::StrAppend(verdict.mutable_reason(), "; the ", out.nan ? "NaN" : "overflow",
                    " is the mathematics': the reference gives it too");
  }
}

void ReportAlteration(const v1::Call& call, const v1::Policy& policy, v1::Verdict& verdict) {
  if (!call.has_alteration()) return;
  const v1::Alteration& alteration = call.alteration();
  // What a collective sends reaches every rank, so that NumPy could have written it is no excuse.
  const bool sent = call.has_collective() && !alteration.zeroed();
  const bool explicable = !sent && (alteration.shared() || alteration.zeroed());
  const v1::Outcome outcome = explicable ? v1::OUTCOME_WARN : v1::OUTCOME_FAIL;
  if (!IsWorse(outcome, verdict.outcome())) return;
  const v1::Tensor& tensor = call.tensors(alteration.tensor());
  v1::Verdict found;
  found.set_outcome(outcome);
  found.set_score(INFINITY);
  if (tensor.has_name()) found.add_tensors(UserName(tensor));
  const std::string producer = absl::StrCat(alteration.producer().name().text(), " (call ",
                                            alteration.producer_sequence(), ")");
  if (alteration.saved()) {
    found.set_cause(v1::CAUSE_SAVED_TENSOR_CHANGED);
    found.set_reason(absl::StrCat("its input ", NameOrShape(tensor), ", which ", producer,
                                  " saved for its backward, has changed since then"));
    found.set_cause_detail(kSavedTensorChanged);
  } else if (sent) {
    found.set_cause(v1::CAUSE_CHANGED_IN_MEMORY);
    found.set_reason(absl::StrCat("its input ", NameOrShape(tensor), " does not hold what ",
                                  producer,
                                  " left there, and no operator has written there since"));
    found.set_cause_detail(absl::StrCat(
        "the collective may have begun before that write had landed, as when it does not wait for "
        "another stream",
        alteration.shared() ? "; or NumPy or another library, which shares the memory, wrote to it"
                            : ""));
  } else {
    found.set_cause(v1::CAUSE_CHANGED_IN_MEMORY);
    found.set_reason(absl::StrCat("its input ", NameOrShape(tensor), " changed after ", producer,
                                  " made it, and no operator wrote to it"));
    found.set_cause_detail(
        alteration.shared() ? "its memory is shared with NumPy or another library, which may have"
        : alteration.zeroed()
            ? "it was all zeros, so it may be a buffer that an extension fills"
            : "suspect a stray write, a race or bad memory; if an extension writes "
              "it on purpose, register that function");
  }
  ApplyAcceptance(RuleFor(policy, call), found);
  // An accepted change leaves the call to its own verdict.
  if (!found.accepted()) verdict = std::move(found);
}

namespace {

// Whether two results differ by no more than another order of summation would explain.
bool WithinRounding(const v1::Tensor& now, const v1::Statistics& before) {
  const DTypeInfo& type = Info(now.dtype());
  const v1::Statistics& after = now.statistics();
  if (!type.floating() || after.nan_count() != before.nan_count()) return false;
  // A 16-bit result is summed in float32, and so moves by a last place or two.
  const double relative = (type.size <= 2 ? 8 : 256) * type.unit_roundoff();
  const double norm = std::sqrt(before.sum_of_squares());
  const double largest = std::max(std::abs(before.min()), std::abs(before.max()));
  return std::abs(after.sum() - before.sum()) <= relative * norm &&
         std::abs(std::sqrt(after.sum_of_squares()) - norm) <= relative * norm &&
         std::abs(after.min() - before.min()) <= relative * largest &&
         std::abs(after.max() - before.max()) <= relative * largest;
}

}  // namespace

void ReportRecomputation(const v1::Call& call, bool random, const v1::Policy& policy,
                         v1::Verdict& verdict) {
  const v1::Recomputation& recomputation = call.recomputation();
  const v1::Tensor* output = nullptr;
  for (const v1::Value& result : call.results()) {
    ForEachTensor(result, [&](uint32_t position) {
      if (output == nullptr) output = &call.tensors(static_cast<int>(position));
    });
  }
  if ((output == nullptr && recomputation.same_inputs()) || IsFinding(verdict.outcome())) return;
  v1::Verdict found;
  found.set_outcome(v1::OUTCOME_FAIL);
  found.set_score(INFINITY);
  found.set_reason(absl::StrCat("activation checkpointing ran it again on the inputs of call ",
                                recomputation.original_sequence(), ", and its result is another"));
  if (!recomputation.same_inputs()) {
    found.set_cause(v1::CAUSE_RECOMPUTED_FROM_OTHER_INPUTS);
    found.set_reason(
        "activation checkpointing ran it again on inputs that it did not have in the forward pass");
    found.set_cause_detail(kRecomputedFromOtherInputs);
  } else if (random) {
    found.set_cause(v1::CAUSE_NEW_RANDOM_DRAW);
    found.set_cause_detail(
        "the random state was not restored, so the gradients are those of another draw; pass "
        "preserve_rng_state=True, and draw only from generators that checkpointing saves");
  } else if (verdict.outcome() == v1::OUTCOME_PASS ||
             WithinRounding(*output, recomputation.original())) {
    found.set_outcome(v1::OUTCOME_WARN);
    found.set_score(verdict.score());
    found.set_cause(v1::CAUSE_NOT_DETERMINISTIC);
    found.set_cause_detail(
        WithinRounding(*output, recomputation.original())
            ? "they differ only by rounding, as the results of a kernel with atomic adds do"
            : "this result is right, so see the verdict of the earlier call");
  } else {
    found.set_cause(v1::CAUSE_NOT_REPEATABLE);
    found.set_cause_detail("they differ by more than rounding, so suspect the device or a race");
  }
  ApplyAcceptance(RuleFor(policy, call), found);
  if (!found.accepted()) verdict = std::move(found);
}

void NoteReleases(std::string_view of_job, std::string_view of_bench, v1::Verdict& verdict) {
  // "2.9.1+cu128" and "2.9.1a0" are builds of 2.9.1.
  const auto release = [](std::string_view version) {
    return version.substr(0, version.find_first_not_of("0123456789."));
  };
  if (release(of_job).empty() || release(of_job) == release(of_bench)) return;
  const std::string both = absl::StrCat(" (torch ", release(of_job), " in the job, ",
                                        release(of_bench), " on the bench)");
  if (!verdict.reference().empty()) verdict.mutable_reference()->append(both);
  if (IsFinding(verdict.outcome()) || verdict.skip() == v1::SKIP_UNKNOWN_OPERATOR ||
      verdict.skip() == v1::SKIP_UNSUPPORTED || verdict.skip() == v1::SKIP_REPLAY_ERROR) {
    verdict.mutable_reason()->append(both);
  }
}

}  // namespace probe
