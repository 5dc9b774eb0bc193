#include "comparator/judge/program/checker.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/record/verdict.h"
#include "comparator/judge/tolerance.h"
#include "comparator/rules/lean.h"
#include "comparator/rules/policy.h"

namespace probe {
namespace {

// Checks that are in doubt wait until they have this many elements. An examination holds several
// float64 copies of each, and pieces that are judged apart repeat the nodes that they share.
constexpr int64_t kPieceElements = 1 << 23;
constexpr size_t kNamedLines = 8;

// Orders the dimensions as they lie in memory, so that a transposed operand needs no copy.
std::vector<int64_t> MemoryOrder(const at::Tensor& tensor) {
  std::vector<int64_t> order(tensor.dim());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t d) { return tensor.stride(d); });
  return order;
}

// Says where in the user's program a value comes from. `nodes` has the latest first.
void Locate(const std::vector<const Node*>& nodes, v1::Verdict& verdict) {
  std::set<int> lines;
  for (const Node* node : nodes) {
    if (verdict.module().empty()) verdict.set_module(node->module());
    if (verdict.source().empty()) verdict.set_source(node->source());
    const std::string_view source = node->source();
    const size_t colon = source.rfind(':');
    int line = 0;
    if (colon != std::string::npos && lines.size() < kNamedLines &&
        verdict.source().starts_with(source.substr(0, colon + 1)) &&
        absl::SimpleAtoi(source.substr(colon + 1), &line)) {
      lines.insert(line);
    }
  }
  if (lines.size() > 1) {
    absl::StrAppend(verdict.mutable_reason(), "; it is computed in lines ",
                    absl::StrJoin(lines, ", "));
  }
}

}  // namespace

ProgramChecker::ProgramChecker(const Recording& recording, const ContentReader& read,
                               const Dataflow& dataflow, const JudgeOptions& judge_options,
                               const v1::Policy::Rule& rule, Options options)
    : recording_(recording),
      read_(read),
      dataflow_(dataflow),
      judge_options_(judge_options),
      rule_(rule),
      options_(std::move(options)) {}

bool ProgramChecker::MayNotLean(const Chain& chain) const {
  return options_.has_every_rounding && chain.RoundsOnlyBetweenOperators();
}

// The errors, if they pass with no further run of the program.
std::optional<v1::Errors> ProgramChecker::PassesAtOnce(const Check& check, const at::Tensor& actual,
                                                       const at::Tensor& exact) const {
  Piece bare(recording_.call());
  const Meaning none{.reference = [](const Arguments&) { return Results(); }};
  const Recording nothing(bare.call(), read_);
  const Traits traits(bare.call(), &check.chain);
  const std::vector<Slot> slots(1);
  const Reference reference(nothing, traits, slots, {.meaning = &none});
  ToleranceModel model(reference, traits, slots, rule_);
  const double passing = std::min(rule_.warn_above(), rule_.fail_above());
  if (MayNotLean(check.chain)) {
    const Lean lean = MeasureLean(ElementsOf(actual), exact.const_data_ptr<double>());
    const double roundoff = Info(check.chain.narrowest).unit_roundoff();
    if (std::abs(lean.outward) > passing * AllowedLean(lean, roundoff, 0)) return std::nullopt;
  }
  for (const auto level : {ToleranceModel::Level::kOneRounding, ToleranceModel::Level::kStaged}) {
    v1::Errors errors =
        model.Current(0, DTypeOf(actual), exact, level).Measure(actual, exact, nullptr, passing);
    if (errors.score() <= passing) return errors;
  }
  return std::nullopt;
}

void ProgramChecker::Add(Check check, const at::Tensor& exact, const at::Tensor& eager) {
  dataflow_.Stamp(check);
  check.chain.may_stay_finite |= options_.gradients;
  const at::Tensor recorded = recording_.Take(check.recorded.tensor());
  ++verdict_.checked;
  if (!options_.whole && recorded.sizes() == exact.sizes() &&
      Widest(recorded.scalar_type()) == Widest(exact.scalar_type())) {
    const std::vector<int64_t> order = MemoryOrder(recorded);
    const at::Tensor actual = Plain(recorded.permute(order));
    if (actual.scalar_type() == exact.scalar_type() &&
        SameBits(actual, Plain(exact.permute(order)))) {
      return;
    }
    if (IsFloating(actual) && rule_.standard() == v1::STANDARD_UNSPECIFIED) {
      const at::Tensor expected = Numbers(exact.permute(order));
      const std::optional<v1::Errors> errors = PassesAtOnce(check, actual, expected);
      if (eager.defined() && !check.chain.exact) {
        const auto relative = [&](const at::Tensor& values) {
          return Measure(ElementsOf(values), expected.const_data_ptr<double>(), {}).relative();
        };
        const double own = errors ? errors->relative() : relative(actual);
        if (const double theirs = relative(Plain(eager.permute(order))); own + theirs < 1) {
          verdict_.own_errors += own;
          verdict_.eager_errors += theirs;
          ++verdict_.compared;
        }
      }
      if (errors) {
        verdict_.score = std::max(verdict_.score, errors->score());
        return;
      }
    }
  }
  doubtful_.push_back(std::move(check));
  doubtful_elements_ += recorded.numel();
  if (doubtful_elements_ >= kPieceElements && !options_.whole) JudgeDoubtful();
}

void ProgramChecker::AddUnchecked(const CannotJudge& why) {
  ++(why.skip == v1::SKIP_RANDOM ? verdict_.random : verdict_.unchecked);
  if (!verdict_.why_unchecked || verdict_.why_unchecked->skip == v1::SKIP_RANDOM) {
    verdict_.why_unchecked = why;
  }
}

void ProgramChecker::AddFailure(const Check& check, v1::Cause cause, const std::string& problem) {
  Check stamped = check;
  dataflow_.Stamp(stamped);
  Judgement judgement;
  judgement.verdict.set_outcome(v1::OUTCOME_FAIL);
  judgement.verdict.set_score(INFINITY);
  judgement.verdict.set_cause(cause);
  judgement.verdict.set_reason(absl::StrCat(check.name, ": ", problem));
  ApplyAcceptance(rule_, judgement.verdict);
  Keep(stamped, std::move(judgement));
}

void ProgramChecker::Keep(const Check& check, Judgement judgement) {
  v1::Verdict& verdict = judgement.verdict;
  verdict_.score = std::max(verdict_.score, verdict.score());
  if (!IsFinding(verdict.outcome()) && !verdict.accepted()) return;
  if (verdict_.finding) {
    const v1::Outcome kept = verdict_.finding->verdict.outcome();
    if (kept == verdict.outcome() ? finding_moment_ <= check.moment
                                  : IsWorse(kept, verdict.outcome())) {
      return;
    }
  }
  verdict.set_kernel(check.kernel);
  Locate(dataflow_.NodesBehind(check), verdict);
  finding_moment_ = check.moment;
  verdict_.wrong_position = check.recorded.tensor();
  verdict_.finding = std::move(judgement);
}

void ProgramChecker::JudgeTogether(const std::vector<Check>& checks, const Chain& chain) {
  Piece piece = dataflow_.Extract(recording_.call(), checks);
  uint64_t runs = 0;
  const auto in = [&](Interpreter::Mode mode) {
    return [&, mode](const Arguments& arguments) {
      return piece.Run(arguments.values, judge_options_.extensions, mode, ++runs);
    };
  };
  Meaning meaning{in(Interpreter::Mode::kWide), in(Interpreter::Mode::kAsInTheJob),
                  options_.description, chain};
  if (MayNotLean(chain)) meaning.rounded_at_random = in(Interpreter::Mode::kRoundedAtRandom);
  Judgement judgement = piece.Judge(meaning, read_, judge_options_, rule_);
  v1::Verdict& verdict = judgement.verdict;
  if (verdict.outcome() == v1::OUTCOME_SKIP)
    return AddUnchecked({verdict.skip(), verdict.reason()});
  if (judgement.expectation) *judgement.expectation->mutable_program() = piece.program();
  // The piece's outputs go by their numbers.
  const Check* worst = &checks.front();
  v1::Outcome outcome = v1::OUTCOME_PASS;
  for (v1::OutputCheck& output : *verdict.mutable_outputs()) {
    size_t index = 0;
    if (!absl::SimpleAtoi(absl::StripPrefix(output.name(), "output "), &index)) continue;
    output.set_name(checks.at(index).name);
    if (!IsFinding(output.outcome()) || !IsWorse(output.outcome(), outcome)) continue;
    outcome = output.outcome();
    worst = &checks[index];
    if (!verdict.accepted())
      verdict.set_reason(absl::StrCat(output.name(), ": ", output.problem()));
  }
  Keep(*worst, std::move(judgement));
}

// Checks of different kinds of chain have different allowances.
void ProgramChecker::JudgeDoubtful() {
  doubtful_elements_ = 0;
  std::vector<Check> rest = std::exchange(doubtful_, {});
  while (!rest.empty() && !(failed() && finding_moment_ <= rest.front().moment)) {
    Chain chain = rest.front().chain;
    const auto others = std::ranges::stable_partition(
        rest, [&](const Check& check) { return options_.whole || check.chain == chain; });
    const std::vector<Check> alike(rest.begin(), others.begin());
    rest.erase(rest.begin(), others.begin());
    for (const Check& check : alike) chain.Join(check.chain);
    JudgeTogether(alike, chain);
  }
}

ProgramVerdict ProgramChecker::Finish() {
  JudgeDoubtful();
  return std::move(verdict_);
}

}  // namespace probe
