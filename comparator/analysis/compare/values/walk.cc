#include "comparator/analysis/compare/values/walk.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/status/status_macros.h"
#include "comparator/analysis/compare/values/inheritance.h"
#include "comparator/analysis/compare/values/names.h"
#include "comparator/analysis/compare/values/schedule.h"
#include "comparator/analysis/compare/values/second_looks.h"
#include "comparator/rules/profile.h"

namespace probe::compare {
namespace {

using Standing = JudgedValue::Standing;
using ValueStage = ValueOrigin::Stage;

// A difference this large cannot fade into rounding on its way through a module.
constexpr double kGrossError = 0.1;
// A suspect did no harm if the step's last values are this many times closer than it is.
constexpr double kHarmlessRatio = 100;
// Where the weights are rounded too, a rounded buffer matters only if it multiplies the error of
// what is computed from it by this.
constexpr double kRoundedBufferGain = 4;
// The error of fewer elements is too much a matter of chance to call it large.
constexpr double kLeastForLargeRounding = 64;

bool HasSeveralDimensions(const Assembly& assembly) {
  return std::ranges::count_if(assembly.shape, [](int64_t size) { return size > 1; }) > 1;
}

// As in an evaluation that follows the optimizer's step.
bool FollowsUpdate(const Assembly& assembly) {
  return std::ranges::any_of(assembly.members, [](const Assembly::Member& member) {
    return member.piece->call->sequence() > member.piece->rank->first_update;
  });
}

class ValueWalk {
 public:
  ValueWalk(const std::vector<ValuePair>& pairs, const v1::CompareOptions& options,
            int64_t most_bytes, const ValueHistory& history)
      : most_bytes_(most_bytes),
        before_(history),
        meter_(options, most_bytes,
               std::ranges::any_of(pairs, IsParameterGradient, &ValuePair::key)),
        looks_(pairs, meter_) {
    out_.history = {history.noise, true};
    for (const ValuePair& pair : pairs) {
      converted_weights_ |= pair.key.kind == ValueKind::kHeld && pair.key.leaf.empty() &&
                            pair.reference().rank->parameters.contains(pair.key.path) &&
                            pair.tested().tensor().dtype() != pair.reference().tensor().dtype();
      if (!IsParameterGradient(pair.key)) continue;
      const double squares = TensorProfile::Of(pair.reference().tensor())->squares;
      if (std::isfinite(squares))
        largest_gradient_ = std::max(largest_gradient_, std::sqrt(squares));
    }
  }

  absl::Status Take(const ScheduledEvent& event) {
    using Kind = ScheduledEvent::Kind;
    if (event.kind == Kind::kCall) inheritance_.Follow(*event.rank, *event.node);
    Heritage inputs;
    for (const ValuePair* pair : event.pairs) {
      ABSL_RETURN_IF_ERROR(Add(*pair));
      if (event.kind == Kind::kEnter) inputs.Merge(inheritance_.Of(pair->reference()));
    }
    if (event.kind == Kind::kEnter) {
      // With no input to go by, it may have been given anything.
      if (event.pairs.empty()) inputs = inheritance_.OfUnknown(*event.rank);
      inheritance_.Enter(*event.rank, *event.span, std::move(inputs));
    }
    if (event.kind == Kind::kLeave) inheritance_.Leave(*event.rank, *event.span);
    return absl::OkStatus();
  }

  WalkedValues Finish() && {
    out_.scales = meter_.scales();
    out_.padded = looks_.padded();
    ClearByLastValues();
    return std::move(out_);
  }

 private:
  // The name, the key of the optimizer's state, and the tested rank that the value begins on.
  using StateName = std::tuple<std::string_view, std::string_view, const RankValues*>;

  static StateName NameOf(const ValuePair& pair, std::string_view part) {
    return {pair.key.path, part, pair.tested().rank};
  }

  const JudgedValue* Earlier(const ValuePair& pair, std::string_view part) const {
    const auto found = state_.find(NameOf(pair, part));
    return found == state_.end() ? nullptr : &out_.values[found->second];
  }

  absl::Status Add(const ValuePair& pair) {
    const ValueKey& key = pair.key;
    // A mask that differed and did no harm is handed to every layer.
    if (key.kind == ValueKind::kInput &&
        cleared_.contains(FingerprintOf(pair.reference().tensor()))) {
      return absl::OkStatus();
    }
    ABSL_ASSIGN_OR_RETURN(MeasuredPair measured, meter_.Measure(pair));
    if (measured.fit == MeasuredPair::Fit::kAmbiguous) out_.ambiguous.push_back(&pair);
    if (measured.fit != MeasuredPair::Fit::kFound) return absl::OkStatus();
    const int number = static_cast<int>(out_.values.size());
    JudgedValue& value = out_.values.emplace_back(&pair, std::move(measured));
    const bool by_optimizer =
        key.kind == ValueKind::kWritten && pair.reference().rank->parameters.contains(key.path);
    Heritage heritage = key.kind == ValueKind::kHeld ? Heritage()
                        : by_optimizer               ? HeritageOfUpdate(pair)
                                                     : inheritance_.Of(pair.reference());
    std::erase_if(heritage.suspects, [&](int suspect) {
      return out_.values[suspect].standing == Standing::kHarmless;
    });
    value.source = heritage.latest < 0 ? nullptr : &out_.values[heritage.latest];
    value.input_error = heritage.error;
    ValueOrigin origin = OriginOf(value, heritage);
    if (by_optimizer) ABSL_RETURN_IF_ERROR(TurnToUpdate(value, origin));
    value.judgement = JudgeValue(value.difference(), origin);
    if (!value.judgement.rounding() && heritage.suspects.empty() && key.OfModule() &&
        !key.backward) {
      ABSL_RETURN_IF_ERROR(looks_.PastPadding(value, origin));
    }
    const bool reordered = key.OfModule() && SecondLooks::PastOrder(value, origin);
    if (value.judgement.rounding() && !before_.trained)
      ABSL_RETURN_IF_ERROR(looks_.ForLean(value, origin, heritage.lean));
    // One tensor may leave a module and enter the next.
    if (!value.judgement.rounding() && heritage.suspects.empty() && key.OfModule()) {
      const auto [first, added] = suspects_.try_emplace(
          {IdentityOf(pair.tested().tensor()), IdentityOf(pair.reference().tensor())}, number);
      if (!added) heritage.suspects = {first->second};
    }
    Settle(value, origin, heritage);
    Bequeath(number, heritage, reordered);
    return absl::OkStatus();
  }

  Heritage HeritageOfUpdate(const ValuePair& pair) const {
    Heritage heritage;
    for (auto entry = state_.lower_bound({pair.key.path, "", nullptr});
         entry != state_.end() && std::get<0>(entry->first) == pair.key.path; ++entry) {
      const JudgedValue& earlier = out_.values[entry->second];
      if (earlier.standing != Standing::kAgrees) heritage.suspects = {entry->second};
      if (!std::get<1>(entry->first).empty())
        heritage.error = std::max(heritage.error, earlier.difference().Overall());
    }
    // Clipping makes every update depend on every gradient.
    if (first_wrong_gradient_) heritage.suspects = {*first_wrong_gradient_};
    return heritage;
  }

  ValueOrigin OriginOf(const JudgedValue& value, const Heritage& heritage) const {
    const ValuePair& pair = *value.pair;
    const ValueKind kind = pair.key.kind;
    const auto roundoff = [](const Piece& piece) {
      return piece.rank->RoundoffUpTo(piece.call->sequence());
    };
    ValueOrigin origin{
        .input_error = heritage.error,
        .roundoff = std::max(roundoff(pair.tested()), roundoff(pair.reference())),
        .may_flip = heritage.may_flip,
        .may_jump = !pair.tested().rank->smooth && !pair.reference().rank->smooth,
        .converted = pair.tested().tensor().dtype() != pair.reference().tensor().dtype(),
        .drifted = before_.trained && before_.noise > 0,
        .matrix = HasSeveralDimensions(value.measured.overlay.reference) && pair.key.leaf.empty()};
    if (kind == ValueKind::kHeld) {
      origin.stage = ValueStage::kHeld;
    } else if (IsParameterGradient(pair.key)) {
      origin.stage = ValueStage::kBackward;
      origin.scale = largest_gradient_;
    } else if (pair.key.backward) {
      origin.stage = ValueStage::kBackward;
      origin.scale = heritage.gradient_norm;
    }
    // Statistics understate an error, and a gradient sums over much that was never compared.
    if (value.difference().basis != Difference::Basis::kElements || !pair.key.OfModule()) {
      origin.input_error = std::max(origin.input_error, out_.history.noise);
    }
    // The weights that it comes from are compared last, and may have drifted as far as this.
    const bool forward = origin.stage == ValueStage::kForward && kind != ValueKind::kWritten;
    if (forward && FollowsUpdate(value.measured.overlay.reference)) {
      origin.input_error =
          std::max(origin.input_error, std::sqrt(std::max(out_.history.noise, origin.roundoff)));
    }
    return origin;
  }

  absl::Status TurnToUpdate(JudgedValue& value, ValueOrigin& origin) {
    const JudgedValue *held = Earlier(*value.pair, ""), *gradient = Earlier(*value.pair, "grad");
    origin.stage = ValueStage::kUpdate;
    if (!value.pair->key.leaf.empty() && gradient != nullptr) return absl::OkStatus();
    if (value.pair->key.leaf.empty() && held != nullptr) {
      ABSL_ASSIGN_OR_RETURN(auto update,
                            MeasureUpdate(held->measured, value.measured,
                                          gradient == nullptr ? nullptr : &gradient->measured,
                                          most_bytes_, out_.updates));
      if (update) {
        origin.scale = value.difference().norm;
        value.measured.measurement = *std::move(update);
        value.of_update = true;
        return absl::OkStatus();
      }
    }
    origin.stage = ValueStage::kHeld;
    origin.drifted = true;
    return absl::OkStatus();
  }

  void Settle(JudgedValue& value, const ValueOrigin& origin, Heritage& heritage) {
    const Difference& difference = value.difference();
    const bool forward = origin.stage == ValueStage::kForward && !difference.discrete;
    const double error = difference.Overall();
    if (forward && heritage.rounded_buffer >= 0 && heritage.suspects.empty() &&
        error >
            (converted_weights_ ? kRoundedBufferGain * (heritage.error + origin.roundoff) : 0)) {
      JudgedValue& buffer = out_.values[heritage.rounded_buffer];
      if (buffer.harmed == nullptr) buffer.harmed = &value;
      buffer.standing = Standing::kSuspect;
      buffer.large_rounding = true;
      heritage.suspects = {heritage.rounded_buffer};
      value.standing = Standing::kInherited;
    } else if (!value.judgement.rounding()) {
      value.standing = heritage.suspects.empty() ? Standing::kSuspect : Standing::kInherited;
    } else if (forward && !before_.trained && error > kLargeRounding &&
               difference.count >= kLeastForLargeRounding) {
      value.standing = heritage.suspects.empty() ? Standing::kSuspect : Standing::kInherited;
      value.large_rounding = true;
    }
    value.after_draw = heritage.draw >= 0 && !matched_draws_.contains(heritage.draw) &&
                       !value.measured.measurement.factor;
    if (value.standing == Standing::kAgrees && heritage.draw >= 0)
      matched_draws_.insert(heritage.draw);
    if (value.pair->key.kind == ValueKind::kOutput) WeighSuspects(value, heritage);
  }

  // A module's input may differ grossly to no effect, as a mask does that is filled with another
  // large number. So may a value whose pieces were not meant to be joined, such as partial sums.
  void WeighSuspects(const JudgedValue& output, Heritage& heritage) {
    std::erase_if(heritage.suspects, [&](int number) {
      JudgedValue& suspect = out_.values[number];
      if (output.standing != Standing::kAgrees) confirmed_.insert(number);
      const bool doubtful = suspect.pair->key.kind == ValueKind::kInput ||
                            (suspect.pair->key.OfModule() && !suspect.pair->piecewise);
      if (!doubtful || confirmed_.contains(number) || suspect.judgement.error < kGrossError ||
          suspect.judgement.error < kHarmlessRatio * output.judgement.error) {
        return false;
      }
      suspect.standing = Standing::kHarmless;
      cleared_.insert(FingerprintOf(suspect.pair->reference().tensor()));
      return true;
    });
  }

  void Bequeath(int number, const Heritage& inherited, bool reordered) {
    const JudgedValue& value = out_.values[number];
    const ValuePair& pair = *value.pair;
    const Difference& difference = value.difference();
    const bool agrees = value.standing == Standing::kAgrees;
    Heritage heritage{.gradient_norm = pair.key.backward ? difference.norm : 0, .latest = number};
    // What a suspect adds to an error is not allowed for, so the values after it are seen to
    // differ.
    heritage.error = agrees ? std::min(difference.Overall(), 1.0) : inherited.error;
    if (!inherited.suspects.empty())
      heritage.error = std::min(heritage.error, std::max(inherited.error, out_.history.noise));
    const std::optional<Lean>& lean = value.measured.measurement.lean;
    heritage.lean = agrees && lean ? std::abs(lean->slope - 1) : inherited.lean;
    heritage.may_flip = reordered || (agrees && difference.discrete && !difference.identical);
    if (!difference.identical) heritage.suspects = inherited.suspects;
    if (value.standing == Standing::kSuspect) heritage.suspects = {number};
    const bool typical = pair.key.OfModule()
                             ? value.judgement.allowed < 1
                             : pair.key.kind == ValueKind::kHeld && pair.key.leaf.empty() &&
                                   HasSeveralDimensions(value.measured.overlay.reference);
    if (agrees && typical && !difference.discrete && heritage.suspects.empty() &&
        heritage.error < kGrossError) {
      out_.history.noise = std::max(out_.history.noise, heritage.error);
    }
    // Another layout sums its gradients in another order, even if they cannot be compared.
    const bool trains = IsParameterGradient(pair.key) || pair.key.kind == ValueKind::kWritten;
    if ((trains && !difference.identical) || (pair.key.backward && !pair.piecewise)) {
      out_.history.noise = std::max(out_.history.noise, 0x1p-24);
    }
    if (IsParameterGradient(pair.key)) {
      state_[NameOf(pair, "grad")] = number;
      if (!agrees && !first_wrong_gradient_) first_wrong_gradient_ = number;
      return;
    }
    const bool held = pair.key.kind == ValueKind::kHeld;
    if (held || (pair.key.kind == ValueKind::kWritten && !agrees))
      state_[NameOf(pair, pair.key.leaf)] = number;
    if (held && !pair.key.leaf.empty()) return;
    if (held && agrees && !difference.identical &&
        !pair.reference().rank->parameters.contains(pair.key.path) &&
        pair.tested().tensor().dtype() != pair.reference().tensor().dtype()) {
      heritage.rounded_buffer = number;
    }
    for (const Assembly& piece : pair.reference_pieces) {
      const Piece& own = *piece.members[0].piece;
      held ? inheritance_.SetOwned(own, std::string(OwnerOf(pair.key.path)), heritage)
           : inheritance_.Set(own, heritage);
    }
  }

  // Attention kernels differ in what they leave at padded positions, which no loss reads.
  void ClearByLastValues() {
    std::vector<const JudgedValue*> last;
    for (const JudgedValue& value : out_.values) {
      if (IsParameterGradient(value.pair->key)) last.push_back(&value);
    }
    const bool gradients = !last.empty();
    for (const JudgedValue& value : out_.values) {
      const ValueKind kind = value.pair->key.kind;
      if (!value.pair->key.IsUnreadResult()) {
        if (!gradients && (kind == ValueKind::kOutput || kind == ValueKind::kResult))
          last = {&value};
      } else if (value.standing != Standing::kAgrees) {
        return;  // Some difference has come to an end of its own.
      }
    }
    double errors = 0, norms = 0;
    for (const JudgedValue* value : last) {
      if (value->standing != Standing::kAgrees) return;
      errors = std::hypot(errors, value->difference().error);
      norms = std::hypot(norms, value->difference().norm);
    }
    for (JudgedValue& value : out_.values) {
      if (norms == 0 || value.standing != Standing::kSuspect || !value.pair->key.OfModule())
        continue;
      const double error = value.judgement.error;
      if ((value.pair->key.backward && !out_.scales.empty() &&
           !value.measured.measurement.factor) ||
          (error > kHarmlessRatio * errors / norms && (gradients || error >= kGrossError))) {
        value.standing = Standing::kHarmless;
      }
    }
  }

  const int64_t most_bytes_;
  const ValueHistory before_;
  ValueMeter meter_;
  SecondLooks looks_;
  Inheritance inheritance_;
  WalkedValues out_;
  double largest_gradient_ = 0;
  bool converted_weights_ = false;  // The runs keep some parameter in different dtypes.
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, int>
      suspects_;  // By their tensors' identities.
  std::map<StateName, int> state_;
  std::optional<int> first_wrong_gradient_;
  absl::flat_hash_set<int> confirmed_;  // Suspects after which a module's output differs too.
  absl::flat_hash_set<int> matched_draws_;
  absl::flat_hash_set<uint64_t> cleared_;  // The fingerprints of harmless suspects.
};

}  // namespace

absl::StatusOr<WalkedValues> WalkValues(const RunValues& reference,
                                        const std::vector<ValuePair>& pairs,
                                        const v1::CompareOptions& options, int64_t most_bytes,
                                        const ValueHistory& history) {
  ValueWalk walk(pairs, options, most_bytes, history);
  for (const ScheduledEvent& event : Schedule(reference, pairs))
    ABSL_RETURN_IF_ERROR(walk.Take(event));
  return std::move(walk).Finish();
}

}  // namespace probe::compare
