// The part of the tracer that settles one row.
#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/operators/operator_facts.h"
#include "common/operators/value_roles.h"
#include "comparator/analysis/compare/exemptions.h"
#include "comparator/analysis/compare/visit.h"
#include "comparator/analysis/compare/wording.h"

namespace probe::compare {
namespace {

using Basis = Difference::Basis;
using Finding = v1::Divergence;
using Origin = Origins::Origin;
using Row = v1::ComparedRow;
using Ruled = RowRuling::Kind;

constexpr double kSingle = 0x1p-24;
// The length of the sums in calls that are not recorded.
constexpr double kUnseenTerms = 4096;
// So few elements cannot change by rounding and keep all their statistics.
constexpr double kFewElements = 64;

// People type short numbers, and arithmetic makes long ones.
bool IsTyped(double number) {
  double shortened = 0;
  return absl::SimpleAtod(absl::StrFormat("%.6g", number), &shortened) && shortened == number;
}

bool IsMatrix(const LeafPair& row) {
  if (!row.tensors()) return false;
  return std::ranges::count_if(row.tested->AsTensor().shape(), [](int64_t n) { return n > 1; }) > 1;
}

// Statistics cannot see the order of elements, and a checksum sees nothing else.
bool IsReordered(const Difference& difference) {
  return difference.basis == Basis::kChecksums && difference.error == 0 &&
         difference.count <= kFewElements;
}

// Whether the result is the same in both runs, and one of them gives it as the first input too.
bool AgreesAfterwards(const CallPair& pair) {
  const LeafPair &input = pair.rows.front(), &result = pair.rows.back();
  if (&input == &result || !input.tensors() || !result.tensors() || !result.difference.identical)
    return false;
  const double after = result.tested->AsTensor().reported().max();
  return input.tested->AsTensor().reported().max() == after ||
         input.reference->AsTensor().reported().max() == after;
}

// The most terms that a call with these tensors is likely to sum.
double TermsOf(const CallPair& pair, Conditioning conditioning) {
  if (!IsGradient(*pair.tested) && (conditioning == Conditioning::kBounded ||
                                    HasFact(pair.tested->op().name().text(), Fact::kMultiplies))) {
    return 1;
  }
  double most = 1, least = INFINITY, longest = 2;
  for (const LeafPair& row : pair.rows) {
    if (!row.tensors() || row.difference.discrete || row.shapes_differ) continue;
    most = std::max(most, row.difference.count);
    if (row.difference.count > 1 || row.tested->role == Row::ROLE_OUTPUT) {
      least = std::min(least, std::max(row.difference.count, 1.0));
    }
    for (const int64_t size : row.tested->AsTensor().shape()) {
      longest = std::max(longest, static_cast<double>(size));
    }
  }
  return std::max(longest, most / least);
}

// A bias that is off shifts each channel of a result, some up and some down, which the result's
// statistics hardly show. This is the relative error that they may hide.
double HiddenShift(const LeafPair& result, const CallPair& pair) {
  const Difference& whole = result.difference;
  if (whole.basis == Basis::kElements || whole.norm == 0 || !IsMatrix(result) ||
      IsGradient(*pair.tested)) {
    return 0;
  }
  const double typical = whole.norm / std::sqrt(whole.count);
  double shift = 0;
  for (const LeafPair& row : pair.rows) {
    if (!row.tensors() || &row == &result) continue;
    // Of several results, as an optimizer's kernel has, it is not known which a vector goes into.
    if (row.tested->role == Row::ROLE_OUTPUT) return 0;
    if (IsMatrix(row) || row.agreement != v1::AGREEMENT_ROUNDING || row.difference.discrete)
      continue;
    const Difference& vector = row.difference;
    shift = std::max(shift, std::min(vector.peak_error / typical, vector.Relative()));
  }
  return shift;
}

std::string ResultReason(const LeafPair& row, const Judgement& judged, const OutputFacts& facts,
                         bool as_tf32) {
  const std::string differs = Differs(row, judged);
  if (facts.communicates) return differs + ", although what this rank sent agrees";
  if (facts.draws) return differs + "; the call draws random numbers, so check the seeds";
  if (facts.parameter_gradient) {
    return absl::StrCat("the gradient of ", differs, ", although all other recorded values agree");
  }
  if (!facts.inputs_recorded) return differs + "; what it came from is not recorded";
  if (facts.takes_dtensor) {
    return differs +
           ". This rank's shards of the inputs agree, but they are DTensors, so their placements "
           "or "
           "another rank's values may differ";
  }
  const bool of_module = row.tested->call->kind() == v1::Call::KIND_MODULE;
  return absl::StrCat(differs, ", although the inputs ",
                      facts.inputs_identical ? "are the same" : "agree",
                      row.difference.basis == Basis::kStatistics ? " in their statistics" : "",
                      as_tf32 ? "; TF32 would do this" : "",
                      of_module ? "; a module's settings, such as eps, are not recorded" : "");
}

}  // namespace

double Tracer::Level() const { return history_.noisy ? std::max(level_, kSingle) : 0; }

void Tracer::Accept(LeafPair& row, double error) {
  const Difference& difference = row.difference;
  row.agreement = v1::AGREEMENT_ROUNDING;
  history_.noisy = true;
  discrete_noise_ |= difference.discrete;
  if (row.tensors())
    origins_.Set(row.tested->AsTensor(), row.reference->AsTensor(), Origin::kRounding);
  if (difference.discrete) return;
  level_ = std::max(level_, error);
  if (difference.count == 1) scalar_level_ = std::max(scalar_level_, difference.Overall());
  if (IsMatrix(row)) history_.drift = std::max(history_.drift, difference.Overall());
}

void Tracer::Blame(LeafPair& row, Cause cause, std::string reason, Visit& visit, Judgement judged) {
  row.agreement = v1::AGREEMENT_INTRODUCED;
  row.remark =
      absl::StrCat(row.remark, row.remark.empty() ? "" : " ", "Differs first here: ", reason, ".");
  if (std::ranges::find(visit.suspicions, cause, &Visit::Suspicion::cause) ==
      visit.suspicions.end()) {
    visit.suspicions.push_back({cause, &row, std::move(reason), judged});
  }
}

// For a row that lacks a side, or whose sides are of different kinds or shapes.
void Tracer::FollowStructure(LeafPair& row, Visit& visit) {
  const Leaf& leaf = row.either();
  const bool input = leaf.role != Row::ROLE_OUTPUT;
  const bool lone = !row.tested || !row.reference;
  const v1::Call& other = row.tested ? *visit.pair.reference : visit.call;
  const bool omitted = input ? other.omits_arguments() : other.omits_results();
  // An API's backward record shows its last autograd node, which depends on the backend.
  const bool other_node =
      !input && visit.call.gradient() && visit.call.kind() == v1::Call::KIND_FUNCTION;
  const bool placement = IsPlacement(leaf) || (row.reference && IsPlacement(*row.reference));
  const bool no_matter = placement || (input ? IsUnread(leaf) : IsUnspecified(leaf));
  if (lone) row.agreement = v1::AGREEMENT_UNMATCHED;
  if (no_matter || other_node || (lone && (omitted || visit.pair.loose || leaf.IsNone()))) {
    visit.unseen |= input && !no_matter && leaf.tensor >= 0;
    return;
  }
  const bool tensor = leaf.tensor >= 0 || (row.reference && row.reference->tensor >= 0);
  const bool argument =
      leaf.role == Row::ROLE_INPUT && !row.shapes_differ && !IsGradient(visit.call);
  if (row.shapes_differ) row.remark = "The shapes differ.";
  if (discrete_noise_ && row.shapes_differ && !visit.after_divergence && !setting_.exact) {
    row.agreement = v1::AGREEMENT_ROUNDING;
    visit.error = 1;
    return;
  }
  if (visit.diverged || visit.already_blamed || (visit.after_divergence && (tensor || !input))) {
    if (!lone) row.agreement = v1::AGREEMENT_INHERITED;
  } else {
    Blame(row, argument ? Finding::CAUSE_ARGUMENTS : Finding::CAUSE_SHAPE, Against(row), visit);
  }
  visit.diverged |= input;
  visit.changes_values |= !argument;
}

void Tracer::FollowArgument(LeafPair& row, Visit& visit) {
  const std::optional<double> own = row.tested->Number(), other = row.reference->Number();
  const bool real =
      own && other && (row.tested->value->has_real() || row.reference->value->has_real());
  row.agreement = v1::AGREEMENT_IDENTICAL;
  if (real ? ByNumbers(*own, *other, false).identical
           : row.tested->Text() == row.reference->Text()) {
    return;
  }
  if (IsPlacement(*row.tested) || IsPlacement(*row.reference)) {
    row.agreement = v1::AGREEMENT_UNSPECIFIED;
    return;
  }
  // A number that the job took from a tensor is as far off as that tensor was. A huge one may be
  // the end of a dtype's range, as in a mask.
  const bool computed = own && other && !(real && IsTyped(*own) && IsTyped(*other));
  const double error = computed ? ByNumbers(*own, *other, false).Overall() : 0;
  const double slack = (history_.noisy ? 4 * (scalar_level_ + kSingle) : 0) +
                       (history_.mixed && real && std::abs(*own) > 0x1p15 ? 1 : 0);
  const RowRuling ruling = RuleOnArgument(
      {visit.state(), computed, real, error, slack, discrete_noise_, setting_.exact});
  if (ruling.kind == Ruled::kRounding) {
    row.agreement = v1::AGREEMENT_ROUNDING;
    visit.error = std::max(visit.error, error);
    return;
  }
  if (ruling.kind == Ruled::kInherited) {
    row.agreement = v1::AGREEMENT_INHERITED;
  } else {
    Blame(row, Finding::CAUSE_ARGUMENTS, Against(row), visit);
  }
  visit.diverged = true;
}

Finding* Tracer::LoneMaker(const LeafPair& row) const {
  if (!row.tensors()) return nullptr;
  Finding* const extra = origins_.MadeByLoneCall(row.tested->AsTensor());
  return extra != nullptr ? extra : origins_.MadeByLoneCall(row.reference->AsTensor());
}

bool Tracer::LooksLikeWeight(const LeafPair& row, const Visit& visit) const {
  const v1::Tensor& tensor = row.tested->AsTensor();
  if (!tensor.requires_grad() || origins_.Made(tensor) || IsGradient(visit.call) ||
      visit.call.kind() == v1::Call::KIND_MODULE) {
    return false;
  }
  // It needs a gradient and no call made it. That is so of any activation whose maker is not
  // recorded, but those come first among the arguments.
  return row.tested->position > 0 ||
         std::ranges::any_of(visit.pair.rows, [&](const LeafPair& other) {
           return other.tensors() && other.tested->role == Row::ROLE_INPUT &&
                  origins_.Made(other.tested->AsTensor());
         });
}

Judgement Tracer::JudgeArrival(const LeafPair& row, bool weight) const {
  const Difference& difference = row.difference;
  if (difference.discrete) return {1, discrete_noise_ ? 1.0 : 0};
  if (IsReordered(difference) && !history_.noisy) return {1, 0};
  const bool trained = before_.trained || backward_seen_;
  if (weight && !(trained && history_.noisy)) {
    // A weight has been through one conversion, or through an update from equal gradients.
    const bool converted = row.tested->AsTensor().dtype() != row.reference->AsTensor().dtype();
    const double unit =
        converted || trained ? difference.roundoff : std::min(difference.roundoff, kSingle);
    const double underflow = difference.norm > 0 ? difference.underflow / difference.norm : 0;
    return {std::max(difference.Relative(), difference.sum_error / 16),
            (trained ? 8 : 2) * unit + underflow};
  }
  // Adam makes a step of full size out of a gradient that is nothing but rounding, as those of many
  // biases are. So a vector that outlives a step can be anywhere.
  const bool drifted = before_.noisy || (weight && trained);
  if (drifted && !IsMatrix(row) && !difference.non_finite_differ) return {0, INFINITY};
  return Judge(difference, {.backward = backward_seen_,
                            .terms = kUnseenTerms,
                            .roundoff = std::max(history_.coarsest, difference.roundoff),
                            .mixed = history_.mixed,
                            .input_error = std::max(Level(), drifted ? history_.drift : 0),
                            .least_scale = largest_gradient_});
}

void Tracer::FollowInput(LeafPair& row, Visit& visit) {
  const Difference& difference = row.difference;
  const v1::Tensor &own = row.tested->AsTensor(), &other = row.reference->AsTensor();
  if (IsUnread(*row.tested)) {
    if (difference.identical && difference.basis != Basis::kNothing)
      row.agreement = v1::AGREEMENT_IDENTICAL;
    return;
  }
  if (difference.basis == Basis::kNothing) {
    visit.unseen |= difference.count > 0;
    return;
  }
  if (!difference.discrete) visit.floating.push_back(&difference);
  visit.vague |= difference.discrete && difference.basis == Basis::kStatistics;
  // Small errors can hide behind equal statistics.
  const bool estimated = difference.basis == Basis::kStatistics ||
                         (difference.basis == Basis::kChecksums && !difference.identical);
  if (estimated && !difference.discrete) visit.error = std::max(visit.error, Level());
  if (difference.identical) {
    row.agreement = v1::AGREEMENT_IDENTICAL;
    return;
  }
  // msprobe reads a 0-d tensor late, when the call that writes it has run.
  if (own.shape().empty() && own.has_reported() && row.tested->position == 0 &&
      visit.call.op().name().text().ends_with('_') && AgreesAfterwards(visit.pair)) {
    return;
  }
  const Origin origin = origins_.Of(own, other);
  const bool declared =
      IsWeightArgument(*row.tested) && !origins_.Made(own) &&
      (row.tested->role == Row::ROLE_PARAMETER || own.requires_grad() || !history_.noisy);
  const bool weight = declared || LooksLikeWeight(row, visit);
  Judgement judged = JudgeArrival(row, declared || (weight && !history_.noisy));
  if (setting_.exact) judged.allowed = -1;
  Finding* const lone = LoneMaker(row);
  const RowRuling ruling =
      RuleOnInput({.call = visit.state(),
                   .origin = origin,
                   .within_rounding = judged.rounding(),
                   .non_finite_differ = difference.non_finite_differ,
                   .weight = weight,
                   .initial_weight = declared && !before_.trained && !backward_seen_,
                   .made_by_lone_call = lone != nullptr,
                   .may_be_receive_buffer = MayBeReceiveBuffer(*row.tested),
                   .may_be_unfilled = MayBeUnfilledBuffer(*row.tested)});
  if (ruling.kind == Ruled::kUnwritten) {
    origins_.Set(own, other, Origin::kUninitialised);
    visit.uninitialised |= !Communicates(visit.call);
    row.remark = "Nothing had written this memory.";
    return;
  }
  if (ruling.kind == Ruled::kRounding) {
    Accept(row, origin == Origin::kRounding ? 0 : judged.error);
    visit.error = std::max({visit.error, difference.discrete ? 1 : difference.Relative(),
                            difference.roundoff, estimated ? Level() : 0});
    return;
  }
  if (ruling.kind == Ruled::kInherited) {
    row.agreement = v1::AGREEMENT_INHERITED;
    if (lone != nullptr) lone->set_changes_values(true);
  } else if (ruling.kind == Ruled::kDeferred) {
    visit.unfilled = true;
    row.remark = "Nothing may have written this memory yet, so it is judged where a call reads it.";
    return;
  } else if (ruling.cause == Finding::CAUSE_WEIGHTS) {
    Blame(row, Finding::CAUSE_WEIGHTS,
          absl::StrCat("the weight ", Differs(row, judged),
                       before_.trained ? "; all that was recorded of the earlier steps agrees, so "
                                         "look at the optimizer and its learning rate"
                                       : ""),
          visit, judged);
  } else {
    Blame(row, Finding::CAUSE_INPUTS,
          absl::StrCat(Differs(row, judged),
                       previous_.empty() ? "" : "; the runs agree up to " + previous_,
                       ". No recorded call produced this tensor, so it was loaded, or was computed "
                       "by code that was not captured"),
          visit, judged);
  }
  origins_.Set(own, other, Origin::kDiverged);
  visit.diverged = visit.changes_values = true;
}

Judgement Tracer::JudgeResult(const LeafPair& row, const Visit& visit) const {
  const Difference& difference = row.difference;
  const v1::Call& call = visit.call;
  if (!visit.any_input || visit.unseen || Communicates(call)) {
    const bool noisy_integers = difference.discrete && history_.noisy;
    return noisy_integers ? Judgement{1, 1} : JudgeArrival(row, /*weight=*/false);
  }
  const bool same_kind = call.op().name().text() == visit.pair.reference->op().name().text();
  Conditioning conditioning = ConditioningOf(call);
  if (!same_kind) conditioning = std::max(conditioning, Conditioning::kContinuous);
  // A module of no known class holds calls that may round to any type, and a backward record does
  // not show what its forward pass saved.
  const bool composite =
      call.kind() == v1::Call::KIND_MODULE && conditioning == Conditioning::kContinuous;
  const bool hidden = composite || call.gradient();
  const bool smooth = conditioning < Conditioning::kContinuous;
  double input_error = visit.error;
  // One huge element, as in a mask, makes the error of a tensor look small.
  if (hidden || (!smooth && input_error > 0)) input_error = std::max(input_error, Level());
  if (difference.discrete) return {1, input_error > 0 ? 1.0 : 0};
  if (IsReordered(difference) && input_error == 0) return {1, 0};
  if (visit.vague && discrete_noise_) input_error = 1;
  const bool backward = call.gradient() || (IsOperator(call) &&
                                            absl::StrContains(call.op().name().text(), "backward"));
  return Judge(difference,
               {.conditioning = conditioning,
                .backward = backward,
                .inputs = visit.floating,
                .terms = TermsOf(visit.pair, conditioning),
                .roundoff = hidden ? history_.coarsest : visit.roundoff,
                .mixed = visit.mixed || (hidden && history_.mixed) || !setting_.same_backend,
                .input_error = input_error});
}

void Tracer::FollowOutput(LeafPair& row, Visit& visit) {
  const v1::Call& call = visit.call;
  Difference& difference = row.difference;
  if (!row.tensors()) {
    const std::optional<double> own = row.tested->Number(), other = row.reference->Number();
    difference = own && other ? ByNumbers(*own, *other, row.tested->value->has_integer())
                              : ByNumbers(0, row.tested->Text() != row.reference->Text(), true);
    if (!difference.identical && IsPlacement(*row.tested)) return;
  }
  if (difference.basis == Basis::kNothing) return;
  const auto remember = [&](Origin origin) {
    if (row.tensors()) origins_.Set(row.tested->AsTensor(), row.reference->AsTensor(), origin);
  };
  if (difference.identical) {
    row.agreement = v1::AGREEMENT_IDENTICAL;
    return;
  }
  if (visit.unfilled && !visit.diverged) return;
  const bool untouched =
      row.tensors() &&
      origins_.Of(row.tested->AsTensor(), row.reference->AsTensor()) == Origin::kUninitialised;
  if (visit.uninitialised || untouched || IsUnspecified(*row.tested)) {
    remember(Origin::kUninitialised);
    row.remark = "Nothing has written this memory, or all of it.";
    return;
  }
  Judgement judged = JudgeResult(row, visit);
  if (setting_.exact) judged.allowed = -1;
  Finding* const lone = call.kind() == v1::Call::KIND_MODULE ? LoneMaker(row) : nullptr;
  const OutputFacts facts{
      .call = visit.state(),
      .within_rounding = judged.rounding(),
      .inputs_identical = visit.error == 0,
      .changes_values = visit.changes_values,
      .inputs_recorded = visit.any_input && !visit.unseen,
      .self_contained =
          !IsGradient(call) && call.kind() != v1::Call::KIND_MODULE && !Communicates(call),
      .vague_inputs = visit.vague,
      .made_by_lone_call = lone != nullptr,
      .communicates = Communicates(call),
      .draws = DrawsRandomNumbers(call) && !IsGradient(call) && call.kind() != v1::Call::KIND_SAVED,
      .parameter_gradient = call.kind() == v1::Call::KIND_PARAMETER_GRADIENTS,
      .takes_dtensor = visit.dtensor};
  visit.wrong_results |= !judged.rounding();
  const RowRuling ruling = RuleOnOutput(facts);
  if (ruling.kind == Ruled::kRounding) {
    return Accept(row, std::max(judged.error, HiddenShift(row, visit.pair)));
  }
  remember(Origin::kDiverged);
  visit.changes_values = true;
  if (lone != nullptr) lone->set_changes_values(true);
  if (ruling.kind == Ruled::kInherited) {
    row.agreement = v1::AGREEMENT_INHERITED;
    return;
  }
  const bool as_tf32 = visit.roundoff <= kSingle && judged.error > 0x1p-14 &&
                       judged.error < 0x1p-9 && ConditioningOf(call) == Conditioning::kProduct;
  Blame(row, ruling.cause, ResultReason(row, judged, facts, as_tf32), visit, judged);
}

}  // namespace probe::compare
