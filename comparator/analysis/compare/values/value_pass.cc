#include "comparator/analysis/compare/values/value_pass.h"

#include <algorithm>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace probe::compare {
namespace {

constexpr int kMostAdditions = 3;

bool Agrees(const JudgedValue& value) { return value.standing == JudgedValue::Standing::kAgrees; }

void AddAgreedCalls(const WalkedValues& walked, bool of_reference,
                    std::map<uint32_t, AgreedCalls>& out) {
  std::map<const ModuleSpan*, std::pair<uint32_t, bool>>
      modules;  // Each one's rank, and whether it agrees.
  bool found = false;
  for (const JudgedValue& value : walked.values) {
    const ValueKind kind = value.pair->key.kind;
    found |= value.standing == JudgedValue::Standing::kSuspect;
    if (kind == ValueKind::kHeld || value.pair->key.IsUnreadResult()) continue;
    for (const Assembly& part :
         of_reference ? value.pair->reference_pieces : value.pair->tested_pieces) {
      const Piece& piece = *part.members[0].piece;
      const uint32_t rank = piece.rank->attempt->rank;
      uint64_t& until = out[rank].until;
      if (!found && Agrees(value))
        until =
            std::max(until, kind == ValueKind::kInput ? piece.span->begin : piece.call->sequence());
      if (kind == ValueKind::kOutput)
        modules.try_emplace(piece.span, rank, true).first->second.second &= Agrees(value);
    }
  }
  for (const auto& [span, standing] : modules) {
    if (standing.second) out[standing.first].modules.emplace_back(span->begin, span->end);
  }
}

bool RanModel(const RunValues& run) {
  return std::ranges::any_of(run, [](const auto& rank) {
    return std::ranges::any_of(rank->values, [](const auto& value) {
      const ValueKey& key = value.first;
      return key.OfModule() || key.kind == ValueKind::kWritten || IsParameterGradient(key);
    });
  });
}

std::set<std::string> WeightsOf(const RunValues& run) {
  std::set<std::string> names;
  for (const auto& rank : run) names.insert(rank->parameters.begin(), rank->parameters.end());
  return names;
}

}  // namespace

bool AgreedCalls::InAgreeingModule(uint64_t sequence) const {
  return std::ranges::any_of(
      modules, [&](const auto& span) { return span.first <= sequence && sequence <= span.second; });
}

void ValuePass::NoteOnce(const std::string& note) {
  v1::Completeness& out = *summary_.mutable_completeness();
  if (std::ranges::count(out.notes(), note) == 0) out.add_notes(note);
}

void ValuePass::AddFigures(const WalkedValues& walked, bool found) {
  v1::CompareSummary::Values& figures = *summary_.mutable_values();
  auto& additions = *figures.mutable_additions();
  for (const JudgedValue& value : walked.values) {
    const ValueKey& key = value.pair->key;
    if (!Agrees(value) && !found) continue;
    Agrees(value) ? figures.set_agreeing(figures.agreeing() + 1)
                  : figures.set_differing(figures.differing() + 1);
    if (value.measured.overlay.joined()) figures.set_joined(figures.joined() + 1);
    // A value that is all noise, as the gradient of a bias before a norm, says nothing of the rest.
    if (found || value.difference().discrete || value.judgement.allowed >= 1 ||
        key.kind == ValueKind::kWritten)
      continue;
    const double error = value.difference().Overall();
    if (error > figures.largest_rounding()) {
      figures.set_largest_rounding(error);
      figures.set_roughest(ValueText(key));
    }
    if (key.kind != ValueKind::kOutput || error <= value.input_error) continue;
    const v1::Phase phase = key.backward ? v1::PHASE_BACKWARD : v1::PHASE_FORWARD;
    auto addition = std::ranges::find_if(additions, [&](const auto& known) {
      return known.module() == key.path && known.phase() == phase;
    });
    auto& entry = addition != additions.end() ? *addition : *additions.Add();
    entry.set_module(key.path);
    entry.set_phase(phase);
    entry.set_error(std::max(entry.error(), error - value.input_error));
    std::stable_sort(additions.pointer_begin(), additions.pointer_end(),
                     [](const auto* a, const auto* b) { return a->error() > b->error(); });
    if (additions.size() > kMostAdditions) additions.RemoveLast();
  }
}

void ValuePass::AddNotes(const RunValues& tested, const RunValues& reference,
                         const WalkedValues& walked) {
  if (!walked.ambiguous.empty()) {
    NoteOnce(
        absl::StrCat("It is not clear how the passes or ranks of one run make up the other's ",
                     "values, first for ", ValueText(walked.ambiguous[0]->key),
                     ". Those values were left out, and the gradients and weights were compared. "
                     "--join can give the dimension."));
  }
  for (const auto& [pattern, dimension] : options_.join_dimensions()) {
    const auto fits = [&](const JudgedValue& value) {
      return value.pair->key.OfModule() && MatchesPattern(pattern, value.pair->key.path);
    };
    if (RanModel(tested) && std::ranges::none_of(walked.values, fits)) {
      NoteOnce(absl::StrCat(
          "\"", pattern, ": ", dimension,
          "\" of --join names no module whose values can be joined along that dimension."));
    }
  }
  if (walked.padded != nullptr) {
    NoteOnce(absl::StrCat(
        "The runs differ at positions that no loss reads, such as padding, first in ",
        ValueText(walked.padded->key), ". Those positions were left out from there on."));
  }
  const std::set<std::string> own = WeightsOf(tested), other = WeightsOf(reference);
  for (const bool of_tested : {true, false}) {
    std::vector<std::string> lone;
    std::ranges::set_difference(of_tested ? own : other, of_tested ? other : own,
                                std::back_inserter(lone));
    if (lone.empty() || own.empty() || other.empty()) continue;
    NoteOnce(absl::StrCat("Only the ", of_tested ? "tested run" : "reference", " has ",
                          Counted(lone.size(), "parameter"), ", such as ", lone[0],
                          ". -lm can pair modules that have other names."));
  }
}

absl::StatusOr<std::optional<ValueOutcome>> ValuePass::Compare(const StepPlaces& step,
                                                               const Scope& scope,
                                                               const LayerNames* layers) {
  int64_t room = kMostHeldBytes;
  RunValues own, other;
  for (const bool of_tested : {true, false}) {
    for (const StepPair::Side& side : of_tested ? step.tested : step.reference) {
      auto rank = ReadRankValues(of_tested ? tested_ : reference_, *side.attempt, side.step,
                                 of_tested ? layers : nullptr, room);
      if (room < 0) {
        NoteOnce(
            "A step has too many records to compare it by its values, so only its calls were "
            "compared.");
        return std::nullopt;
      }
      ABSL_RETURN_IF_ERROR(rank.status());
      (of_tested ? own : other).push_back(*std::move(rank));
    }
  }
  const std::vector<ValuePair> pairs = PairValues(own, other);
  ABSL_ASSIGN_OR_RETURN(const WalkedValues walked,
                        WalkValues(other, pairs, options_, most_bytes_, history_));
  history_ = walked.history;

  ValueOutcome outcome;
  ValueDescriber describer(tested_, reference_, scope, most_bytes_);
  ABSL_ASSIGN_OR_RETURN(outcome.findings,
                        describer.Describe(walked, JudgedValue::Standing::kSuspect));
  ABSL_ASSIGN_OR_RETURN(outcome.harmless,
                        describer.Describe(walked, JudgedValue::Standing::kHarmless));
  ABSL_ASSIGN_OR_RETURN(const std::vector<ValueFinding> more, FindingsOfStep(own, other, walked));
  for (const ValueFinding& finding : more) {
    // Both kinds explain what the optimizer did.
    const auto later = std::ranges::find_if(outcome.findings, [&](const ValueFinding& known) {
      return known.finding.cause() == v1::Divergence::CAUSE_UPDATE;
    });
    outcome.findings.insert(later, finding);
  }
  AddAgreedCalls(walked, false, outcome.tested);
  AddAgreedCalls(walked, true, outcome.reference);
  for (const JudgedValue& value : walked.values) {
    const ValueKey& key = value.pair->key;
    const bool computed = key.kind == ValueKind::kOutput ||
                          (key.kind == ValueKind::kResult && !key.IsUnreadResult()) ||
                          IsParameterGradient(key);
    outcome.computed |= computed;
    outcome.updates_measured |= value.of_update;
    outcome.updated |= key.kind == ValueKind::kWritten &&
                       value.pair->tested().call->phase() == v1::PHASE_OPTIMIZER;
    outcome.joined |= computed && !value.pair->piecewise;
  }
  outcome.split = own[0]->passes != other[0]->passes;
  outcome.ran_model = RanModel(own) || RanModel(other);
  outcome.every_rank = outcome.computed && outcome.tested.size() == own.size() &&
                       outcome.reference.size() == other.size();
  AddFigures(walked, !outcome.findings.empty());
  AddNotes(own, other, walked);
  return outcome;
}

}  // namespace probe::compare
