#include "comparator/analysis/compare/values/value_findings.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/record/dtype.h"
#include "common/record/record.h"
#include "comparator/analysis/compare/divergences.h"
#include "comparator/analysis/compare/values/explanation.h"
#include "comparator/analysis/compare/values/names.h"
#include "comparator/analysis/compare/wording.h"
#include "comparator/rules/profile.h"

namespace probe::compare {
namespace {

// Each reads both runs' step again.
constexpr int kMostExplained = 3;
constexpr size_t kMostScalesShown = 4;

std::string_view TypeName(const Piece& piece) { return Info(piece.tensor().dtype()).name; }

std::string ModuleText(std::string_view path) {
  return path.empty() ? "the model" : std::string(path);
}

std::string HowValueDiffers(const JudgedValue& value) {
  const std::optional<double> factor = value.measured.measurement.factor;
  if (factor) return absl::StrFormat("is %.4g times the reference's", *factor);
  return HowItDiffers(value.difference(), value.large_rounding
                                              ? Judgement{value.difference().Overall()}
                                              : value.judgement);
}

absl::Status PlaceAt(const Piece& piece, const v1::Call& call, v1::Divergence& finding) {
  finding.set_name(IsCall(call) ? CallName(call) : "");
  finding.set_rank(piece.rank->attempt->rank);
  finding.set_attempt(piece.rank->attempt->attempt);
  finding.set_step(piece.rank->step);
  return Locate(call, *piece.rank->cursor, finding);
}

// The smallest running module of the piece's rank that holds the piece's own; null if there is
// none.
const ModuleSpan* CallerOf(const Piece& piece) {
  const ModuleSpan* caller = nullptr;
  if (piece.span == nullptr) return caller;
  for (const auto& span : piece.rank->spans) {
    const bool holds = !span->product && span->backward == piece.span->backward &&
                       span->begin <= piece.span->begin && piece.span->end <= span->end &&
                       span->path != piece.span->path;
    if (holds && (caller == nullptr || span->path.size() > caller->path.size()))
      caller = span.get();
  }
  return caller;
}

// The calls of `module`, or if that is null those since the last module that ran before the piece.
CallWindow WindowOf(RunSource& source, const Piece& piece, const ModuleSpan* module, bool output) {
  const uint64_t end = piece.span == nullptr || output ? piece.call->sequence() : piece.span->begin;
  CallWindow window{source, *piece.rank, 0, end, piece.span != nullptr && piece.span->backward};
  if (module != nullptr) {
    window.begin = module->begin;
    if (!module->product) window.module = &module->call->op();
    return window;
  }
  for (const auto& span : piece.rank->spans) {
    if (span->end < end) window.begin = std::max(window.begin, span->end + 1);
  }
  return window;
}

// Plain tensors that add up to the reference's may be partial sums on purpose, or by mistake.
std::string SumRemark(const JudgedValue* source) {
  if (source == nullptr || !source->pair->key.OfModule() || !source->measured.overlay.tested.adds ||
      source->pair->tested().tensor().has_sharding()) {
    return "";
  }
  return absl::StrCat(
      ". But ", ValueText(source->pair->key),
      " agrees only as a sum over the ranks, so an all-reduce may be missing before it");
}

std::string StateReason(const WalkedValues& walked, const JudgedValue& value, bool buffer) {
  const ValuePair& pair = *value.pair;
  const std::string subject = absl::StrCat(buffer ? "the buffer " : "", ValueText(pair.key));
  if (value.harmed != nullptr) {
    return absl::StrCat(subject, " is kept in ", TypeName(pair.tested()), ", against ",
                        TypeName(pair.reference()), " in the reference. Rounding it makes ",
                        ValueText(value.harmed->pair->key), " differ by ",
                        Brief(value.harmed->difference().Overall()), " (relative)");
  }
  const std::string differs = HowValueDiffers(value);
  if (pair.key.kind == ValueKind::kHeld) {
    if (!pair.key.leaf.empty())
      return absl::StrCat(subject, " ", differs, ". Was it restored from the checkpoint?");
    const double error = value.difference().Overall();
    const bool as_rounded = error > 0x1p-11 && error < 0x1p-8 && !value.measured.measurement.factor;
    return absl::StrCat(buffer ? "" : "the weight ", subject, " ", differs,
                        as_rounded ? ". Rounding it to bfloat16 would do this" : "");
  }
  if (pair.key.kind == ValueKind::kWritten) {
    if (buffer) return absl::StrCat("once the step has written it, ", subject, " ", differs);
    return absl::StrCat(value.of_update ? "the update of " : "after the optimizer's step, ",
                        subject, " ", differs,
                        ", although the gradients agree. Look at the optimizer, its learning rate "
                        "and any clipping");
  }
  std::string reason =
      absl::StrCat(subject, " ", differs, ", although the values that it is computed from agree");
  absl::StrAppend(&reason, SumRemark(value.source));
  const auto [least, most] = std::ranges::minmax_element(walked.scales);
  if (!walked.scales.empty() && *most > 1.001 * *least) {
    const std::span shown =
        std::span(walked.scales).first(std::min(walked.scales.size(), kMostScalesShown));
    absl::StrAppend(
        &reason, ". The parts of the batch are weighted differently: their gradients are ",
        absl::StrJoin(shown, ", ", [](std::string* out, double scale) { *out += Brief(scale); }),
        " times the reference's, as when means over unequal numbers of tokens are averaged");
  } else if (value.measured.measurement.factor) {
    absl::StrAppend(
        &reason,
        ". Look at the scale of the loss, and at how ranks and micro-batches are averaged");
  }
  return reason;
}

// The longest path that both lie within.
std::string_view CommonPath(std::string_view a, std::string_view b) {
  while (!IsWithin(b, a)) a = OwnerOf(a);
  return a;
}

}  // namespace

std::string ValueText(const ValueKey& key) {
  switch (key.kind) {
    case ValueKind::kInput:
    case ValueKind::kOutput: {
      const bool input = key.kind == ValueKind::kInput;
      if (key.backward)
        return absl::StrCat("the gradient that ", input ? "reaches " : "leaves ",
                            ModuleText(key.path));
      const std::string_view word = input ? "input" : "output";
      const bool first = key.leaf == word || key.leaf == absl::StrCat(word, ".0");
      return absl::StrCat(first ? absl::StrCat("the ", word) : key.leaf, " of ",
                          ModuleText(key.path));
    }
    case ValueKind::kResult:
      if (!key.IsUnreadResult()) return "the step's last result";
      return key.path.empty() ? "a result that no later call reads"
                              : absl::StrCat("a result of ", key.path, " that no later call reads");
    case ValueKind::kGradient:
    case ValueKind::kPassGradient:
      return "the gradient of " + key.path;
    default:
      return key.leaf.empty() ? key.path
                              : absl::StrCat("the optimizer's ", key.leaf, " of ", key.path);
  }
}

absl::Status ValueDescriber::PlaceActivation(const JudgedValue& value, v1::Divergence& finding) {
  const ValuePair& pair = *value.pair;
  const Piece &own = pair.tested(), &other = pair.reference();
  const bool output = pair.key.kind == ValueKind::kOutput;
  const JudgedValue* source = value.source;
  if (source != nullptr &&
      (source->standing != JudgedValue::Standing::kAgrees || !source->pair->key.OfModule()))
    source = nullptr;
  // Indices that differ were given to the module, whereas its caller computes activations.
  const bool given = value.difference().discrete || source == nullptr;
  const ModuleSpan* own_module = output ? own.span : given ? nullptr : CallerOf(own);
  const ModuleSpan* other_module = output ? other.span : given ? nullptr : CallerOf(other);
  if (own_module == nullptr || other_module == nullptr || own_module->path != other_module->path) {
    own_module = other_module = nullptr;
  }
  ABSL_RETURN_IF_ERROR(
      PlaceAt(own, own_module != nullptr ? *own_module->call : *own.call, finding));
  finding.set_reference_name(CallName(other_module != nullptr ? *other_module->call : *other.call));
  finding.set_sequence(own.call->sequence());
  finding.set_cause(pair.key.kind == ValueKind::kResult ? v1::Divergence::CAUSE_RESULTS
                    : output || !given                  ? v1::Divergence::CAUSE_COMPUTATION
                                                        : v1::Divergence::CAUSE_INPUTS);
  finding.set_reason(absl::StrCat(ValueText(pair.key), " ", HowValueDiffers(value),
                                  given ? ""
                                  : source->pair->key.backward != pair.key.backward
                                      ? ", although the forward pass agrees"
                                      : absl::StrCat(", although ", ValueText(source->pair->key),
                                                     " agrees", SumRemark(source))));
  if (pair.key.OfModule() && !pair.key.product.empty()) {
    // Only the products of a compiled graph show. Sums and norms would not hand on a pure factor,
    // so that arose just before this product, and anything else is looked for after the last one.
    const bool earlier = !output && source != nullptr && !value.measured.measurement.factor;
    const std::string_view parent = OwnerOf(pair.key.path);
    const bool siblings = earlier && !parent.empty() && OwnerOf(source->pair->key.path) == parent;
    finding.set_module(siblings ? parent : earlier ? source->pair->key.path : pair.key.path);
  }
  if (value.large_rounding) {
    finding.set_cause(v1::Divergence::CAUSE_ROUNDING);
    absl::StrAppend(finding.mutable_reason(),
                    ". Rounding could do this, but it is too much to pass over");
  }
  if (value.standing != JudgedValue::Standing::kSuspect || ++explained_ > kMostExplained ||
      value.difference().discrete) {
    return absl::OkStatus();
  }
  const double allowed = std::min(value.judgement.allowed, value.judgement.error / 2);
  return Explain(WindowOf(tested_, own, own_module, output),
                 WindowOf(reference_, other, other_module, output), scope_, allowed, most_bytes_,
                 finding);
}

absl::StatusOr<ValueFinding> ValueDescriber::DescribeOne(const WalkedValues& walked,
                                                         const JudgedValue& value) {
  const ValuePair& pair = *value.pair;
  const ValueKey& key = pair.key;
  ValueFinding out{.after_draw = value.after_draw};
  v1::Divergence& finding = out.finding;
  finding.set_calls(1);
  finding.set_changes_values(value.standing == JudgedValue::Standing::kSuspect);
  finding.set_error(value.difference().discrete ? 0 : value.judgement.error);
  finding.set_allowed(value.judgement.allowed);
  if (key.OfModule() || key.kind == ValueKind::kResult) {
    finding.set_value(key.kind == ValueKind::kResult ? "output.0" : key.leaf);
    ABSL_RETURN_IF_ERROR(PlaceActivation(value, finding));
    return out;
  }
  const auto is_parameter = [&](const Piece& piece) {
    return piece.rank->parameters.contains(key.path);
  };
  out.of_buffer = !is_parameter(pair.tested()) && !is_parameter(pair.reference()) &&
                  !key.path.ends_with("weight") && !key.path.ends_with("bias");
  ABSL_RETURN_IF_ERROR(PlaceAt(pair.tested(), *pair.tested().call, finding));
  finding.set_name(key.path);
  finding.set_reference_name(key.path);
  finding.set_op("");
  finding.set_module(OwnerOf(key.path));
  finding.set_value(key.path);
  finding.set_reason(StateReason(walked, value, out.of_buffer));
  if (IsParameterGradient(key)) {
    finding.set_cause(v1::Divergence::CAUSE_GRADIENTS);
    finding.set_phase(v1::PHASE_BACKWARD);
    finding.clear_source();
    finding.clear_code();
  } else if (key.kind == ValueKind::kWritten && !out.of_buffer) {
    finding.set_cause(v1::Divergence::CAUSE_UPDATE);
  } else {
    finding.set_cause(value.harmed != nullptr ? v1::Divergence::CAUSE_ROUNDING
                                              : v1::Divergence::CAUSE_WEIGHTS);
    if (key.kind == ValueKind::kHeld && key.leaf.empty()) finding.set_phase(v1::PHASE_FORWARD);
  }
  if (value.harmed != nullptr) finding.set_error(value.harmed->difference().Overall());
  return out;
}

absl::StatusOr<std::vector<ValueFinding>> ValueDescriber::Describe(const WalkedValues& walked,
                                                                   JudgedValue::Standing standing) {
  std::vector<ValueFinding> findings;
  std::map<std::string, size_t> places;
  std::vector<std::optional<double>> factors;  // Of each finding.
  for (const JudgedValue& value : walked.values) {
    if (value.standing != standing) continue;
    const ValueKey& key = value.pair->key;
    // Weights that differ all do so for one reason, most likely, and so do gradients.
    const std::string kind =
        key.OfModule()
            ? ValueText(key)
            : absl::StrCat("value ", static_cast<int>(key.kind),
                           value.harmed != nullptr ? " rounded" : "",
                           key.kind == ValueKind::kHeld && !key.leaf.empty() ? " state" : "");
    const auto [place, added] = places.try_emplace(kind, findings.size());
    if (added) {
      ABSL_ASSIGN_OR_RETURN(findings.emplace_back(), DescribeOne(walked, value));
      findings.back().kind = kind;
      factors.push_back(value.measured.measurement.factor);
      continue;
    }
    v1::Divergence& first = findings[place->second].finding;
    first.set_calls(first.calls() + 1);
    // A tensor that is off by a factor is where that fault is, and those that differ otherwise
    // follow from it.
    const std::optional<double> shared = factors[place->second],
                                own = value.measured.measurement.factor;
    const bool alike = !shared || (own && std::abs(*own - *shared) < std::abs(*shared - 1) / 4);
    if (!key.OfModule() && alike)
      first.set_module(std::string(CommonPath(first.module(), key.path)));
  }
  return findings;
}

absl::StatusOr<std::vector<ValueFinding>> FindingsOfStep(const RunValues& tested,
                                                         const RunValues& reference,
                                                         const WalkedValues& walked) {
  std::vector<ValueFinding> findings;
  const auto add = [&](const ValuePair& pair, std::string kind, v1::Divergence::Cause cause,
                       std::string reason) {
    v1::Divergence& finding = findings.emplace_back(std::move(kind)).finding;
    finding.set_cause(cause);
    finding.set_reason(std::move(reason));
    finding.set_calls(1);
    finding.set_changes_values(true);
    const absl::Status placed = PlaceAt(pair.tested(), *pair.tested().call, finding);
    finding.set_name(pair.key.path);
    finding.set_reference_name(pair.key.path);
    finding.set_value(pair.key.path);
    finding.set_op("");
    return placed;
  };
  const auto gradient_size = [](const RunValues& run,
                                const std::string& name) -> std::optional<double> {
    std::optional<double> squares;
    for (const auto& rank : run) {
      const auto found = rank->values.find({ValueKind::kGradient, name});
      if (found != rank->values.end())
        squares = squares.value_or(0) + TensorProfile::Of(found->second[0].tensor())->squares;
    }
    return squares;
  };
  const bool gradients = std::ranges::any_of(walked.values, [](const JudgedValue& value) {
    return value.pair->key.kind == ValueKind::kGradient;
  });
  const JudgedValue* update = nullptr;
  for (const JudgedValue& value : walked.values) {
    const ValueKey& key = value.pair->key;
    if (!key.leaf.empty()) continue;
    if (key.kind == ValueKind::kWritten && update == nullptr &&
        value.pair->tested().call->phase() == v1::PHASE_OPTIMIZER)
      update = &value;
    if (key.kind != ValueKind::kHeld || !gradients) continue;
    const std::optional<double> own = gradient_size(tested, key.path),
                                other = gradient_size(reference, key.path);
    if (own.has_value() == other.has_value() || own.value_or(0) + other.value_or(0) == 0) continue;
    if (!findings.empty()) {
      findings[0].finding.set_calls(findings[0].finding.calls() + 1);
      continue;
    }
    ABSL_RETURN_IF_ERROR(
        add(*value.pair, "no gradient", v1::Divergence::CAUSE_GRADIENTS,
            absl::StrCat(key.path, " has a gradient only in the ", own ? "tested run" : "reference",
                         ". Is it frozen or detached in the other?")));
    findings[0].finding.set_module(OwnerOf(key.path));
    findings[0].finding.set_phase(v1::PHASE_BACKWARD);
  }
  const auto differs = [](const JudgedValue& value) {
    return value.standing == JudgedValue::Standing::kSuspect;
  };
  if (const std::optional<double> ratio = UpdateRatio(walked.updates);
      update != nullptr && ratio && std::ranges::none_of(walked.values, differs)) {
    ABSL_RETURN_IF_ERROR(
        add(*update->pair, "update ratio", v1::Divergence::CAUSE_UPDATE,
            absl::StrFormat(
                "by the weights' statistics, the optimizer's updates are about %.3g times the "
                "reference's. Look at the optimizer, its learning rate and any clipping",
                *ratio)));
  }
  if (update != nullptr && walked.updates.lost > walked.updates.moved / 2) {
    ABSL_RETURN_IF_ERROR(add(
        *update->pair, "lost updates", v1::Divergence::CAUSE_ROUNDING,
        absl::StrFormat(
            "%s%.0f%% of the optimizer's updates are lost to rounding: they are too small to "
            "change "
            "weights that are kept in %s. Keep the weights in float32, or use an optimizer that "
            "compensates",
            update->of_update ? "" : "about ", 100 * walked.updates.lost / walked.updates.moved,
            TypeName(update->pair->tested()))));
    findings.back().finding.set_error(walked.updates.lost / walked.updates.moved);
  }
  return findings;
}

}  // namespace probe::compare
