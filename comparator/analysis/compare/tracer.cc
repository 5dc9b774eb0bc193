#include "comparator/analysis/compare/tracer.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/operators/value_roles.h"
#include "common/record/dtype.h"
#include "common/record/record.h"
#include "comparator/analysis/compare/exemptions.h"
#include "comparator/analysis/compare/visit.h"

namespace probe::compare {
namespace {

using Finding = v1::Divergence;
using Row = v1::ComparedRow;

// A difference of under this many times the root of the unit roundoff may pass for rounding among
// the values of whole modules.
constexpr double kLeastGrossGain = 10;

// One run has a tensor where the other has None, as with the mask that only eager attention takes.
bool HasOneTensor(const LeafPair& row) {
  return row.tested && row.reference && (row.tested->tensor >= 0) != (row.reference->tensor >= 0);
}

}  // namespace

void History::Merge(const History& other) {
  diverged |= other.diverged;
  noisy |= other.noisy;
  trained |= other.trained;
  mixed |= other.mixed;
  unlike |= other.unlike;
  drift = std::max(drift, other.drift);
  coarsest = std::max(coarsest, other.coarsest);
}

History Tracer::history() const {
  History history = history_;
  history.trained = true;
  return history;
}

void Tracer::NotePrecision(const CallPair& pair, Visit& visit) {
  for (const LeafPair& row : pair.rows) {
    for (const std::optional<Leaf>* leaf : {&row.tested, &row.reference}) {
      if (!*leaf || (*leaf)->tensor < 0 || !Info((*leaf)->AsTensor().dtype()).floating()) continue;
      visit.roundoff = std::max(visit.roundoff, Info((*leaf)->AsTensor().dtype()).unit_roundoff());
    }
    visit.roundoff = std::max(visit.roundoff, row.difference.roundoff);
    visit.mixed |= row.tensors() && !row.difference.discrete &&
                   row.tested->AsTensor().dtype() != row.reference->AsTensor().dtype();
  }
  if (pair.tested != nullptr && pair.reference != nullptr) {
    const double own = DeclaredRoundoff(*pair.tested), other = DeclaredRoundoff(*pair.reference);
    // Flags concern only the calls that may hold a matrix product or a convolution.
    const Conditioning conditioning = ConditioningOf(*pair.tested);
    if (std::max(own, other) > visit.roundoff &&
        (conditioning == Conditioning::kProduct || conditioning >= Conditioning::kContinuous)) {
      visit.roundoff = std::max(own, other);
      visit.mixed |= own != other || !setting_.same_backend;
    }
    history_.mixed |= own != other;
  }
  history_.mixed |= visit.mixed;
  history_.coarsest = std::max(history_.coarsest, visit.roundoff);
}

absl::Status Tracer::Describe(const CallPair& pair, Finding& finding) {
  finding.set_name(pair.tested != nullptr ? pair.name : pair.reference_name);
  finding.set_reference_name(pair.reference_name);
  finding.set_rank(setting_.rank);
  finding.set_attempt(setting_.attempt);
  return Locate(pair.either(), pair.tested != nullptr ? setting_.tested : setting_.reference,
                finding);
}

CallEvidence Tracer::EvidenceOf(const Visit& visit, const Finding& finding) const {
  const v1::Call& call = visit.call;
  const bool arguments = finding.cause() == Finding::CAUSE_ARGUMENTS;
  const auto is_other_real = [](const LeafPair& row) {
    const auto real = [](const Leaf& leaf) {
      return leaf.value != nullptr && leaf.value->has_real();
    };
    return row.agreement == v1::AGREEMENT_INTRODUCED && row.tested && row.reference &&
           (real(*row.tested) || real(*row.reference));
  };
  const bool other_real = arguments && std::ranges::any_of(visit.pair.rows, is_other_real);
  // A flag may only choose another way to the same results, and so may a backend within an API.
  const bool unlike = history_.unlike || (arguments && !other_real && !visit.wrong_results) ||
                      (IsOperator(call) && ApiName(call) == unlike_api_);
  CallEvidence evidence{.after_unlike = unlike};
  bool several = false;
  // All that the call works on is among its rows, and agrees element by element.
  bool direct = visit.any_input && !visit.unseen && !visit.dtensor && !IsGradient(call) &&
                call.kind() != v1::Call::KIND_MODULE && !Communicates(call);
  double error = 0;
  for (const LeafPair& row : visit.pair.rows) {
    if (HasOneTensor(row) && call.kind() == v1::Call::KIND_MODULE) return evidence;
    if (!row.tensors()) continue;
    if (row.shapes_differ) return evidence;
    const Difference& difference = row.difference;
    several |= difference.count > 1;
    const bool differs = row.agreement > v1::AGREEMENT_ROUNDING;
    if (differs) error = std::max(error, difference.discrete ? 1 : difference.Relative());
    evidence.by_statistics |= difference.basis == Difference::Basis::kStatistics;
    direct &= row.tested->role == Row::ROLE_OUTPUT || !differs;
  }
  direct &= !evidence.by_statistics && (!arguments || other_real || visit.wrong_results);
  evidence.setting = other_real && several;
  const bool computed =
      finding.cause() == Finding::CAUSE_COMPUTATION && call.kind() != v1::Call::KIND_MODULE;
  const bool subtle = visit.changes_values &&
                      error < kLeastGrossGain * std::sqrt(std::max(history_.coarsest, 1e-6));
  const bool hyperparameter =
      finding.cause() == Finding::CAUSE_ARGUMENTS && finding.phase() == v1::PHASE_OPTIMIZER;
  // No tensor need show that an object differs.
  const bool pickled = finding.cause() == Finding::CAUSE_INPUTS && !visit.changes_values;
  evidence.solid = call.kind() == v1::Call::KIND_SAVED ||
                   ((direct || !unlike) && (computed || subtle || hyperparameter || pickled));
  return evidence;
}

absl::Status Tracer::Report(const CallPair& pair, const Visit& visit) {
  const v1::Call& call = visit.call;
  const bool within_blamed =
      IsOperator(call) && blamed_.finding != nullptr && ApiName(call) == blamed_.name;
  for (const Visit::Suspicion& suspicion : visit.suspicions) {
    const Leaf& leaf = suspicion.row->either();
    // Weights that differ all do so for one reason, most likely.
    const std::string kind =
        absl::StrCat(suspicion.cause, " ",
                     suspicion.cause == Finding::CAUSE_WEIGHTS ? "" : call.op().name().text(), " ",
                     suspicion.cause == Finding::CAUSE_ARGUMENTS ? leaf.path : "");
    auto [finding, earliest] = within_blamed
                                   ? std::pair(blamed_.finding, true)
                                   : setting_.divergences.Count(kind, setting_.step, position_);
    if (!IsOperator(call)) {
      const bool waits = earliest && suspicion.cause != Finding::CAUSE_WEIGHTS &&
                         suspicion.cause != Finding::CAUSE_ARGUMENTS &&
                         suspicion.cause != Finding::CAUSE_INPUTS &&
                         suspicion.cause != Finding::CAUSE_SHAPE;
      blamed_ = {pair.name, waits ? finding : nullptr, visit.after_divergence};
    }
    if (visit.changes_values) finding->set_changes_values(true);
    if (!earliest) continue;
    ABSL_RETURN_IF_ERROR(Describe(pair, *finding));
    finding->set_cause(suspicion.cause);
    finding->set_value(leaf.path);
    finding->set_reason(suspicion.reason);
    if (suspicion.cause == Finding::CAUSE_ARGUMENTS && finding->phase() == v1::PHASE_OPTIMIZER) {
      absl::StrAppend(
          finding->mutable_reason(),
          "; the optimizer works it out from the learning rate and its other hyperparameters");
    }
    if (suspicion.cause == Finding::CAUSE_INPUTS && finding->phase() == v1::PHASE_OPTIMIZER) {
      absl::StrAppend(finding->mutable_reason(),
                      ". In the optimizer, that is usually its state, such as a step count. Was "
                      "the state restored from the checkpoint?");
    }
    finding->set_error(suspicion.row->difference.discrete ? 0 : suspicion.judged.error);
    finding->set_allowed(std::max(suspicion.judged.allowed, 0.0));
    const CallEvidence evidence = EvidenceOf(visit, *finding);
    setting_.divergences.SetEvidence(finding, evidence);
    history_.unlike |= evidence.after_unlike;
    if (within_blamed) {
      blamed_.finding = nullptr;
      break;
    }
  }
  return absl::OkStatus();
}

bool Tracer::IsWorthReporting(const v1::Call& lone) const {
  if (setting_.partial || (history_.mixed && MayShowAnothersGradient(lone))) return false;
  // msprobe's own module hooks call it.
  if (lone.op().name().text() == "Tensor.view_as") return false;
  if (!IsOperator(lone) || !setting_.scope.operators) return true;
  // How an API is carried out is the backend's business.
  if (setting_.scope.apis && lone.has_api()) return Communicates(lone) && lone.has_node();
  return Communicates(lone) ||
         (setting_.same_backend && !history_.mixed && !history_.diverged &&
          lone.kind() == v1::Call::KIND_OPERATOR && lone.phase() != v1::PHASE_BACKWARD &&
          ValueRoleOf(lone.op().name().text()) == ValueRole::kComputes);
}

absl::Status Tracer::FollowLone(CallPair& pair) {
  const v1::Call& call = pair.either();
  const bool missing = pair.tested == nullptr;
  Finding* finding = nullptr;
  if (IsOperator(call) && call.has_api()) unlike_api_ = ApiName(call);
  if (IsWorthReporting(call)) {
    history_.unlike = true;
    finding = lone_[missing];
    // A call that only one run makes brings its backward pass with it.
    if (finding != nullptr && in_lone_stretch_[missing]) {
      finding->set_calls(finding->calls() + 1);
    } else if (finding == nullptr || !IsGradient(call)) {
      bool earliest = false;
      const Cause cause = missing ? Finding::CAUSE_MISSING_CALL : Finding::CAUSE_EXTRA_CALL;
      std::tie(finding, earliest) = setting_.divergences.Count(
          absl::StrCat(cause, " ", call.op().name().text(), " ", call.module().name().text()),
          setting_.step, position_);
      if (earliest) {
        ABSL_RETURN_IF_ERROR(Describe(pair, *finding));
        finding->set_cause(cause);
        setting_.divergences.SetEvidence(finding, {.after_unlike = true});
        finding->set_reason(absl::StrCat("only the ", missing ? "reference" : "tested run",
                                         " makes this call",
                                         previous_.empty() ? "" : ", after " + previous_));
      }
      lone_[missing] = finding;
      in_lone_stretch_[missing] = true;
    }
  }
  for (LeafPair& row : pair.rows) {
    row.agreement = v1::AGREEMENT_UNMATCHED;
    if (finding != nullptr)
      row.remark =
          missing ? "Only the reference makes this call." : "Only the tested run makes this call.";
    const Leaf& leaf = row.either();
    if (leaf.tensor >= 0 && leaf.role == Row::ROLE_OUTPUT)
      origins_.SetMade(leaf.AsTensor(), finding);
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Agreement> Tracer::Follow(CallPair& pair) {
  ++position_;
  Visit visit{.pair = pair, .call = pair.either(), .after_divergence = history_.diverged};
  const v1::Call& call = visit.call;
  if (const Purpose purpose = PurposeOf(pair); purpose != Purpose::kWork) {
    return FollowAside(purpose, pair, visit);
  }
  NotePrecision(pair, visit);
  backward_seen_ |= IsGradient(call) || call.phase() == v1::PHASE_BACKWARD;
  if (pair.tested == nullptr || pair.reference == nullptr) {
    ABSL_RETURN_IF_ERROR(FollowLone(pair));
    return v1::AGREEMENT_UNMATCHED;
  }
  in_lone_stretch_ = {};
  history_.unlike |= std::ranges::any_of(pair.rows, &LeafPair::shapes_differ);
  const auto breaks = [](const LeafPair& row) { return row.difference.non_finite_differ; };
  if (history_.mixed && MayShowAnothersGradient(call) && std::ranges::none_of(pair.rows, breaks)) {
    for (LeafPair& row : pair.rows)
      row.remark = "These may be the gradients of the call that made its input.";
    return v1::AGREEMENT_UNSPECIFIED;
  }
  if (IsOperator(call) && !blamed_.name.empty() && ApiName(call) == blamed_.name) {
    visit.already_blamed = blamed_.finding == nullptr;
    if (!visit.already_blamed) visit.after_divergence = blamed_.diverged_before;
  }
  visit.any_input = call.kind() != v1::Call::KIND_SAVED &&
                    call.kind() != v1::Call::KIND_PARAMETER_GRADIENTS && !call.omits_arguments() &&
                    !pair.reference->omits_arguments();

  visit.dtensor = TakesDTensor(call);

  const auto alike = [](const LeafPair& row) {
    return row.tested && row.reference && !row.shapes_differ &&
           (row.tested->tensor >= 0) == (row.reference->tensor >= 0);
  };
  const auto is_output = [](const LeafPair& row) { return row.either().role == Row::ROLE_OUTPUT; };
  // Tensors first, since whether they differ bears on the other arguments.
  for (const bool tensors : {true, false}) {
    for (LeafPair& row : pair.rows) {
      if (is_output(row) || row.tensors() != tensors) continue;
      !alike(row) ? FollowStructure(row, visit)
      : tensors   ? FollowInput(row, visit)
                  : FollowArgument(row, visit);
    }
  }
  v1::Agreement worst = v1::AGREEMENT_UNSPECIFIED;
  for (LeafPair& row : pair.rows) {
    if (is_output(row)) alike(row) ? FollowOutput(row, visit) : FollowStructure(row, visit);
    if (row.agreement != v1::AGREEMENT_UNMATCHED) worst = std::max(worst, row.agreement);
  }
  for (const LeafPair& row : pair.rows) {
    if (!row.tensors()) continue;
    if (is_output(row) && !backward_seen_ && !visit.unfilled)
      origins_.SetMade(row.tested->AsTensor());
    if (IsGradient(call) && row.difference.count > 1 && !row.difference.discrete) {
      largest_gradient_ = std::max(largest_gradient_, row.difference.norm);
    }
  }
  ABSL_RETURN_IF_ERROR(Report(pair, visit));
  history_.diverged |= visit.changes_values;
  history_.unlike |= call.kind() == v1::Call::KIND_MODULE && !call.gradient() &&
                     std::ranges::any_of(pair.rows, HasOneTensor);
  const auto agreeing_result = [&](const LeafPair& row) {
    return is_output(row) &&
           (row.agreement == v1::AGREEMENT_IDENTICAL || row.agreement == v1::AGREEMENT_ROUNDING);
  };
  if (!history_.diverged && std::ranges::any_of(pair.rows, agreeing_result)) {
    setting_.divergences.NoteAgreement(setting_.rank, position_);
  }
  if (worst <= v1::AGREEMENT_ROUNDING && !visit.unfilled) previous_ = pair.name;
  return worst;
}

}  // namespace probe::compare
