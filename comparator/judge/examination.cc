#include "comparator/judge/examination.h"

#include <ATen/ATen.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/operators/operator_facts.h"
#include "common/record/record.h"
#include "common/record/verdict.h"
#include "comparator/judge/ties.h"
#include "comparator/rules/lean.h"
#include "comparator/rules/policy.h"
#include "comparator/rules/standard_metrics.h"
#include "comparator/rules/standards.h"

namespace probe {
namespace {

// Within one rounding a kernel scores at most a third. A bench that scores more rounds more often.
constexpr double kBenchIsStaged = 0.36;

std::string Describe(const at::Tensor& tensor) {
  return DescribeTensor(DTypeOf(tensor), {tensor.sizes().data(), tensor.sizes().size()});
}

bool Alike(const at::Tensor& a, const at::Tensor& b) {
  return b.defined() && a.sizes() == b.sizes() && a.scalar_type() == b.scalar_type();
}

std::string Coordinates(int64_t index, c10::IntArrayRef shape) {
  std::vector<int64_t> coordinates(shape.size());
  for (size_t d = shape.size(); d-- > 0; index /= shape[d]) coordinates[d] = index % shape[d];
  return absl::StrCat("[", absl::StrJoin(coordinates, ", "), "]");
}

// Both numbers, with as many digits as it takes to tell them apart.
std::pair<std::string, std::string> Distinctly(double a, double b) {
  std::pair texts(Brief(a), Brief(b));
  for (int digits = 4; texts.first == texts.second && a != b && digits <= 17; ++digits) {
    texts = {absl::StrFormat("%.*g", digits, a), absl::StrFormat("%.*g", digits, b)};
  }
  return texts;
}

at::Tensor WithZeros(const at::Tensor& values, const UnwrittenPart& part) {
  at::Tensor copy = values.clone();
  part.Of(copy).zero_();
  return copy;
}

std::string DescribeProblem(const v1::Errors& errors, const at::Tensor& actual) {
  const double averaged = std::max(errors.bias_score(), errors.overall_score());
  if (errors.wrong_count() == 0 && averaged > errors.element_score()) {
    return absl::StrCat(errors.bias_score() > errors.overall_score() ? "its errors lean one way, "
                                                                     : "its errors are on average ",
                        Distinctly(averaged, 1).first, " times as much as allowed");
  }
  const v1::Errors::Element& worst = errors.worst();
  const int64_t values = actual.numel() * (actual.is_complex() ? 2 : 1);
  std::string text;
  if (errors.wrong_count() == 0) {
    text = "close to the limit; ";
  } else if (values > 1) {
    text = absl::StrCat(WithCommas(errors.wrong_count()), " of ", Counted(values, "value"),
                        " wrong; ");
  }
  absl::StrAppendFormat(
      &text, "%s is %.9g, not %.9g",
      actual.dim() == 0 ? "the value" : Coordinates(worst.index(), actual.sizes()), worst.value(),
      worst.expected());
  if (std::isfinite(errors.element_score())) {
    const auto [error, allowed] =
        Distinctly(std::abs(worst.value() - worst.expected()), worst.allowed());
    absl::StrAppend(&text, ", off by ", error, " where ", allowed, " is allowed");
  }
  return text;
}

void FailShape(const std::string& problem, v1::OutputCheck& check) {
  check.set_outcome(v1::OUTCOME_FAIL);
  check.mutable_device()->set_score(INFINITY);
  check.set_problem(problem);
}

bool HasNanOrPositiveInfinity(const Recording& recording) {
  return std::ranges::any_of(recording.operands(), [&](uint32_t position) {
    const v1::Statistics& statistics = recording.call().tensors(position).statistics();
    return statistics.nan_count() + statistics.positive_infinity_count() > 0;
  });
}

// A compiler may keep a program's roundings or drop them, and so each element may follow either the
// bench or the reference. That matters where a rounding decides a comparison, or overflows.
at::Tensor NearerOf(const at::Tensor& actual, const at::Tensor& bench, const at::Tensor& expected) {
  const at::Tensor numbers = Numbers(actual), kept = Numbers(bench);
  const at::Tensor same = (numbers == kept) | (numbers.isnan() & kept.isnan());
  return at::where(same | ((numbers - kept).abs() < (numbers - expected).abs()), kept, expected);
}

// Makes `expected` agree with `actual` where a difference in non-finite values means nothing.
at::Tensor ExcuseNonFinite(const Recording& recording, const Traits& traits,
                           const at::Tensor& actual, const at::Tensor& expected) {
  if (actual.is_complex()) {  // There is no agreed form for a complex infinity.
    const at::Tensor numbers = Numbers(actual);
    const auto broken = [](const at::Tensor& x) { return ~x.isfinite().all(-1, true); };
    return at::where(broken(numbers) & broken(expected), numbers, expected);
  }
  // A kernel that works in tiles multiplies a NaN by the zeros of a mask or a transform.
  // That stays within a sample, and in attention within a head.
  const int64_t apart =
      traits.attention && recording.call().op().name().text().starts_with("aten::") ? 2 : 1;
  if ((traits.attention || traits.convolution) && expected.dim() > apart &&
      HasNanOrPositiveInfinity(recording)) {
    const at::Tensor numbers = Numbers(actual);
    const at::Tensor touched = ~expected.isfinite().flatten(apart).all(-1, true);
    return at::where((numbers.isnan().flatten(apart) & touched).view(expected.sizes()), numbers,
                     expected);
  }
  return expected;
}

}  // namespace

Examination::Examination(const Recording& recording, const Traits& traits,
                         const v1::Policy::Rule& rule, const Extensions& extensions,
                         c10::Device bench, int first_item)
    : recording_(recording),
      traits_(traits),
      rule_(rule),
      bench_device_(bench),
      meaning_(extensions.meaning),
      slots_(SlotsOf(recording.call(), first_item)),
      reference_(recording, traits, slots_, extensions) {
  AddSlotsForHiddenWrites(first_item);
  reference_.DropOperands(slots_);
  model_.emplace(reference_, traits, slots_, rule);
  RunBench(extensions);

  Tensors actual(slots_.size()), expected(slots_.size());
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (IsUnspecified(recording.call(), slots_[i]) || slots_[i].foreign()) continue;
    actual[i] = slots_[i].In(recording);
    expected[i] = slots_[i].In(reference_.outputs());
  }
  AdoptValidTies(recording, traits, actual, expected);
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (!expected[i].defined()) continue;
    Examined& output = outputs_.emplace_back(Examined{.slot = i, .actual = actual[i]});
    output.check.set_name(slots_[i].name);
    Examine(output, Plain(expected[i]));
  }

  // A result that the device left out altogether has no slot.
  int returned = 0;
  for (const Slot& slot : slots_)
    returned = std::max({returned, slot.result + 1, slot.returned_as + 1});
  const auto& wanted = reference_.outputs().results;
  const bool lined_up =
      std::ranges::none_of(slots_, [](const Slot& slot) { return slot.recorded.has_described(); });
  if (lined_up && returned < std::ssize(wanted) && !wanted[returned].isNone() &&
      !outputs_.empty()) {
    v1::OutputCheck& check = outputs_.emplace_back().check;
    check.set_name(absl::StrCat("output ", first_item + returned));
    FailShape("it is missing", check);
  }
}

// What the reference writes is an output, whether or not a schema says so or the device wrote it.
void Examination::AddSlotsForHiddenWrites(int first_item) {
  const v1::Call& call = recording_.call();
  std::vector<bool> is_slot(call.tensors_size());
  for (const Slot& slot : slots_) {
    if (slot.operand >= 0) is_slot[slot.operand] = true;
  }
  for (const uint32_t position : recording_.operands()) {
    if (is_slot[position] || !reference_.Wrote(position)) continue;
    is_slot[position] = true;
    const auto write = std::ranges::find(call.writes(), position, &v1::Write::before);
    Slot& slot = slots_.emplace_back();
    slot.name = OperandName(call, position, first_item);
    slot.operand = static_cast<int>(position);
    slot.recorded.set_tensor(write == call.writes().end() ? position : write->after());
  }
}

bool Examination::SameBackend() const {
  return recording_.device_type() == c10::DeviceTypeName(bench_device_.type(), /*lower_case=*/true);
}

void Examination::RunBench(const Extensions& extensions) {
  const std::optional<Kernel> kernel = FindBenchKernel(recording_.call(), extensions);
  if (!kernel) return;
  try {
    const auto place = [this](const std::string& device) {
      return recording_.Place(device, bench_device_);
    };
    bench_ =
        Invoke(*kernel, recording_.call(), recording_.Faithful(bench_device_), {.place = place});
    DropOperands(slots_, *bench_);
  } catch (const std::exception&) {
    bench_.reset();  // The reference alone decides; the verdict shows that there was no bench.
  }
}

void Examination::Examine(Examined& output, const at::Tensor& expected) {
  v1::OutputCheck& check = output.check;
  const at::Tensor& actual = output.actual;
  if (actual.defined()) {
    check.set_dtype(DTypeOf(actual));
    check.mutable_shape()->Add(actual.sizes().begin(), actual.sizes().end());
  }
  const bool typed = !reference_.wide() || !IsFloating(expected);
  if (!actual.defined() || actual.sizes() != expected.sizes() ||
      (typed ? actual.scalar_type() != expected.scalar_type()
             : !IsFloating(actual) || actual.is_complex() != expected.is_complex())) {
    return FailShape(actual.defined()
                         ? absl::StrCat("it is ", Describe(actual), " where the reference gives ",
                                        Describe(expected))
                         : "it is missing",
                     check);
  }
  if (bench_) {
    const at::Tensor bench = slots_[output.slot].In(*bench_);
    if (Alike(actual, bench)) output.bench = bench;
    // The reference is wider anyway, so only the bench knows the type. Another backend's may be
    // wider.
    if (IsFloating(actual) && IsFloating(bench) && actual.scalar_type() != bench.scalar_type() &&
        (SameBackend() || actual.element_size() < bench.element_size())) {
      return FailShape(
          absl::StrCat("it is ", Describe(actual), " where the bench gives ", Describe(bench)),
          check);
    }
  }
  output.unwritten = FindUnwrittenPart(recording_, traits_);
  if (output.unwritten) {
    output.actual = WithZeros(actual, *output.unwritten);
    if (output.bench.defined()) output.bench = WithZeros(output.bench, *output.unwritten);
  }
  output.as_bench = output.bench.defined() && SameBits(actual, output.bench);
  if (IsFloating(actual)) {
    output.expected = ExcuseNonFinite(recording_, traits_, actual, Numbers(expected));
    if (output.unwritten) output.expected = WithZeros(output.expected, *output.unwritten);
    if (traits_.follows_chain() && output.bench.defined()) {
      output.expected = NearerOf(actual, output.bench, output.expected);
    }
    // A hand-written backward is often there to stay finite where the derivative is not.
    if (traits_.chain != nullptr && traits_.chain->may_stay_finite) {
      output.expected = at::where(output.expected.isfinite(), output.expected, Numbers(actual));
    }
    ExamineFloating(output);
    if (meaning_ != nullptr && meaning_->rounded_at_random) ExamineLean(output, Numbers(expected));
  } else {
    output.expected = expected;
    ExamineDiscrete(output);
  }
  if (IsFinding(check.outcome())) check.set_problem(DescribeProblem(check.device(), actual));
  ApplyStandard(output);
}

StagedCase Examination::StagedCaseOf(const Examined& output) const {
  using enum StagedCase::Bench;
  const bool has_bias = traits_.matmul && FindArgument(recording_.call(), "beta") != nullptr;
  return {.staged = traits_.staged,
          .exact = traits_.exact,
          .accumulates = traits_.accumulates,
          .scatters_sums = traits_.facts.Has(Fact::kScattersSums),
          .often_staged = traits_.activation || traits_.convolution || has_bias,
          .narrow = output.actual.element_size() <= 2,
          .bench = !SameBackend()    ? kOtherBackend
                   : output.as_bench ? kSameKernel
                                     : kSameBackend};
}

void Examination::ExamineFloating(Examined& output) {
  const at::Tensor& expected = output.expected;
  const bool as_bench = output.as_bench;
  const auto bench_errors = [&](const ToleranceModel::Fit& fit) {
    return as_bench ? fit.errors : fit.tolerance.Measure(output.bench, expected);
  };
  const auto fit_at = [&](ToleranceModel::Level level) {
    return model_->FitTo(output.slot, output.actual, expected, level);
  };
  const auto passes = [&](const ToleranceModel::Fit& fit) {
    return OutcomeFor(fit.errors.score(), rule_) == v1::OUTCOME_PASS;
  };
  StagedCase staging = StagedCaseOf(output);
  // If the result is the bench's own and misses the ordinary allowance, so does the bench's.
  staging.bench_is_staged = as_bench;
  const StagedAllowance at_first = StagedAllowanceFor(staging);
  std::optional<ToleranceModel::Fit> quick;
  // A result that is the bench's own passes if it meets either bound. So once a few runs of the
  // reference have not got it within the tighter one, the wider is tried before the many others.
  if (at_first == StagedAllowance::kIfNeeded && as_bench &&
      std::min(rule_.warn_above(), rule_.fail_above()) >= kBenchIsStaged) {
    for (const ToleranceModel::Level level :
         {ToleranceModel::Level::kOneRounding, ToleranceModel::Level::kStaged}) {
      quick = model_->FitTo(output.slot, output.actual, expected, level, /*quickly=*/true);
      if (passes(*quick)) break;
      quick.reset();
    }
  }
  ToleranceModel::Fit fit =
      quick ? *std::move(quick)
            : fit_at(at_first == StagedAllowance::kAlways ? ToleranceModel::Level::kStaged
                                                          : ToleranceModel::Level::kOneRounding);
  v1::Outcome outcome = OutcomeFor(fit.errors.score(), rule_);

  if (outcome != v1::OUTCOME_PASS && at_first != StagedAllowance::kAlways) {
    // The bench may show that the usual algorithm is a staged one. That widens the tolerance by one
    // bounded step, never to the bench's own error: it may share the fault.
    staging.bench_is_staged = output.bench.defined() && bench_errors(fit).score() > kBenchIsStaged;
    if (const StagedAllowance given = StagedAllowanceFor(staging);
        given != StagedAllowance::kRefused) {
      ToleranceModel::Fit staged = fit_at(ToleranceModel::Level::kStaged);
      const v1::Outcome staged_outcome = OutcomeFor(staged.errors.score(), rule_);
      if (given == StagedAllowance::kIfNeeded) {
        fit = std::move(staged);
        outcome = staged_outcome;
      } else if (staged_outcome != v1::OUTCOME_FAIL) {
        outcome = v1::OUTCOME_WARN;
      }
    }
  }
  output.check.set_outcome(outcome);
  if (output.bench.defined()) *output.check.mutable_bench() = bench_errors(fit);
  *output.check.mutable_device() = std::move(fit.errors);
  output.check.set_tolerance(fit.tolerance.description);
  output.exact = fit.tolerance.allowance.exact;
  output.tolerance = std::move(fit.tolerance);
}

void Examination::ExamineLean(Examined& output, const at::Tensor& exact) {
  constexpr int kMostRuns = 16;
  // An absolute tolerance of the user's says that errors of some size do not matter.
  if (output.check.outcome() == v1::OUTCOME_FAIL || rule_.atol() > 0) return;
  const auto lean_of = [&](const at::Tensor& values) {
    return MeasureLean(ElementsOf(Plain(values.to(output.actual.scalar_type()))),
                       exact.const_data_ptr<double>());
  };
  const Lean lean = lean_of(output.actual);
  const double roundoff = Info(traits_.chain->narrowest).unit_roundoff();
  double of_roundings = output.bench.defined() ? std::abs(lean_of(output.bench).outward) : 0;
  const auto allowed = [&] { return AllowedLean(lean, roundoff, of_roundings) + rule_.rtol(); };
  const auto score = [&] { return std::abs(lean.outward) / allowed(); };
  for (int run = 0; run < kMostRuns && IsFinding(OutcomeFor(score(), rule_)); ++run) {
    const Outputs rounded =
        Invoke(meaning_->rounded_at_random, recording_.call(), reference_.Inputs(), {.wide = true});
    of_roundings =
        std::max(of_roundings, std::abs(lean_of(slots_[output.slot].In(rounded)).outward));
  }
  const v1::Outcome outcome = OutcomeFor(score(), rule_);
  if (!IsFinding(outcome) || !IsWorse(outcome, output.check.outcome())) return;
  output.check.set_outcome(outcome);
  output.check.mutable_device()->set_bias_score(score());
  output.check.mutable_device()->set_score(score());
  output.expected = exact;
  output.allowed_lean = allowed();
}

// Nothing unless the call has floating operands. The reference runs once, for all outputs.
const std::optional<Outputs>& Examination::InOtherWidth() {
  const auto floating = [this](uint32_t position) { return IsFloating(recording_.at(position)); };
  if (!std::exchange(tried_other_width_, true) &&
      std::ranges::any_of(recording_.operands(), floating)) {
    other_width_ = reference_.RunInOtherWidth();
  }
  return other_width_;
}

void Examination::ExamineDiscrete(Examined& output) {
  const auto measure = [&](const at::Tensor& values) {
    return MeasureDiscrete(ElementsOf(values), output.expected.const_data_ptr());
  };
  v1::Errors errors = measure(output.actual);
  // Whether a float is compared before or after rounding is the backend's choice.
  if (errors.wrong_count() > 0 && traits_.chain != nullptr) {
    if (output.bench.defined()) {
      output.expected = at::where(output.actual == output.bench, output.bench, output.expected);
    }
    if (traits_.chain->may_stay_finite && traits_.exact) {
      output.expected = at::where(output.expected == 0, output.actual, output.expected);
    }
    output.expected = model_->AdoptFlips(output.slot, output.actual, output.expected);
    errors = measure(output.actual);
  } else if (errors.wrong_count() > 0) {
    const std::optional<Outputs>& other = InOtherWidth();
    const at::Tensor second = other ? slots_[output.slot].In(*other) : at::Tensor();
    if (Alike(output.actual, second)) {
      output.expected = at::where(output.actual == second, second, output.expected);
    }
    if (traits_.reduces_partials) {
      output.expected = model_->AdoptFlips(output.slot, output.actual, output.expected);
    }
    errors = measure(output.actual);
  }
  output.check.set_outcome(OutcomeFor(errors.score(), rule_));
  *output.check.mutable_device() = errors;
  if (output.bench.defined()) {
    // The bench may have broken a tie its own way.
    const bool tie = MeasureDiscrete(ElementsOf(output.bench),
                                     slots_[output.slot].In(reference_.outputs()).const_data_ptr())
                         .wrong_count() == 0;
    *output.check.mutable_bench() = tie ? v1::Errors() : measure(output.bench);
  }
  output.check.set_tolerance("exact");
  output.exact = true;
}

void Examination::ApplyStandard(Examined& output) const {
  v1::OutputCheck& check = output.check;
  const auto metrics = [&](const at::Tensor& values, const v1::Errors& errors) {
    if (IsFloating(values)) {
      return MeasureStandards(ElementsOf(values), output.expected.const_data_ptr<double>());
    }
    v1::StandardMetrics discrete;
    discrete.set_error_rate(static_cast<double>(errors.wrong_count()) /
                            std::max<double>(values.numel(), 1));
    return discrete;
  };
  const v1::StandardMetrics device = metrics(output.actual, check.device());
  std::optional<v1::StandardMetrics> peer;
  if (output.bench.defined()) {
    peer = output.as_bench ? device : metrics(output.bench, check.bench());
  }
  const v1::Standard chosen = rule_.standard();
  const bool specific = chosen > v1::STANDARD_THREE_WAY;
  const v1::StandardCheck& result = *check.mutable_standards() = ApplyStandards(
      check.dtype(), specific ? chosen : StandardFor(recording_.call()), device, peer);
  if (chosen == v1::STANDARD_UNSPECIFIED) return;
  output.exact = false;
  const bool two_way = chosen == v1::STANDARD_TWO_WAY;
  check.set_outcome(two_way ? result.two_way() : result.three_way());
  check.set_problem(two_way ? result.two_way_message() : result.three_way_message());
  check.set_tolerance(
      absl::StrCat("msprobe's standard ", Word(two_way ? chosen : result.standard())));
}

}  // namespace probe
