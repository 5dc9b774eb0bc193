#include "comparator/judge/call_verdict.h"

#include "absl/strings/str_cat.h"
#include "common/record/record.h"
#include "common/record/verdict.h"
#include "comparator/judge/error_data.h"
#include "comparator/judge/error_patterns.h"
#include "comparator/judge/error_variants.h"
#include "comparator/judge/known_inaccuracies.h"
#include "comparator/judge/random_checks.h"
#include "comparator/rules/policy.h"

namespace probe {
namespace {

Diagnosis Diagnose(Examination& examination, const Examined& output, bool cautious) try {
  if (!output.expected.defined()) return {v1::CAUSE_WRONG_SHAPE, ""};
  // The search holds many float64 copies, which may be what ran the last worker out of memory.
  constexpr int64_t kMostCautiousElements = 1 << 24;
  if (cautious && output.expected.numel() > kMostCautiousElements) return {};
  const Evidence evidence(examination, output);
  // The most specific first: an explanation that reproduces the output beats one that resembles it.
  for (const auto find :
       {FindLostWrite, FindNonFinite, FindFlushToZero, FindStalledSum, FindUntouchedRegion,
        FindIgnoredStrides, FindIsolatedElements, FindNarrowOperands, FindScaleOrOffset,
        FindWrongArgument, FindMisplacement, FindGarbageRegion, FindNarrowArithmetic}) {
    if (cautious && (find == FindIgnoredStrides || find == FindWrongArgument)) continue;
    // These two go by the one sum and the one precision of an operator.
    if (examination.traits().chain != nullptr &&
        (find == FindStalledSum || find == FindNarrowArithmetic))
      continue;
    if (MaybeDiagnosis found = find(evidence)) return *std::move(found);
  }
  return {};
} catch (const c10::Error&) {
  return {};  // The verdict stands, whatever became of the search for its cause.
}

bool BenchIsWrongToo(const v1::OutputCheck& check, const v1::Policy::Rule& rule) {
  return check.bench().score() > std::min(rule.fail_above(), check.device().score() / 2);
}

// One output, once it is known whether its error is a known one.
struct Assessed {
  const Examined* output;
  v1::Outcome outcome;
  std::optional<KnownInaccuracy> known;
};

Assessed Assess(Examination& examination, const Examined& output, const v1::Policy::Rule& rule) {
  const v1::OutputCheck& check = output.check;
  Assessed assessed{&output, check.outcome()};
  if (!IsFinding(check.outcome()) || !BenchIsWrongToo(check, rule) ||
      check.device().score() <= rule.warn_above()) {
    return assessed;
  }
  assessed.known = FindKnownInaccuracy(examination, output);
  // A warning asks for a look at an error that is still allowed. This one has been explained.
  if (assessed.known && check.outcome() == v1::OUTCOME_WARN &&
      rule.standard() == v1::STANDARD_UNSPECIFIED) {
    assessed.outcome = v1::OUTCOME_PASS;
  }
  return assessed;
}

// Of equally bad outputs the first, which is the one that matters to the model. A known inaccuracy
// never hides another error.
const Assessed& Worst(const std::vector<Assessed>& outputs) {
  return *std::ranges::min_element(outputs, [](const Assessed& a, const Assessed& b) {
    if (a.outcome != b.outcome) return IsWorse(a.outcome, b.outcome);
    return IsFinding(a.outcome)
               ? !a.known && b.known
               : a.output->check.device().score() > b.output->check.device().score();
  });
}

// What a reason calls one of the call's tensors: the user's name for it, or else `otherwise`.
std::string NameInReason(const v1::Call& call, int position, const std::string& otherwise) {
  const std::string name = position < 0 ? "" : UserName(call.tensors(position));
  return name.empty() ? otherwise : name;
}

// Adds the user's names for the tensors behind a wrong output.
void AddTensorNames(const v1::Call& call, const Slot& wrong, v1::Verdict& verdict) {
  constexpr int kMostNames = 4;
  const auto add = [&](int position) {
    const std::string name = NameInReason(call, position, "");
    if (!name.empty() && verdict.tensors_size() < kMostNames &&
        std::ranges::count(verdict.tensors(), name) == 0) {
      verdict.add_tensors(name);
    }
  };
  add(wrong.operand);
  if (!verdict.tensors().empty()) return;
  for (const v1::Argument& argument : call.arguments()) {
    const auto& items = argument.value().list().items();
    // In a foreach call, each result comes from the items in its own place.
    if (OperatorName(call.op().name().text()).base.starts_with("_foreach_")) {
      if (wrong.result >= 0 && wrong.result < items.size()) ForEachTensor(items[wrong.result], add);
    } else {
      ForEachTensor(argument.value(), add);
    }
  }
}

v1::Verdict Conclude(const v1::Call& call, Examination& examination, const v1::Policy::Rule& rule,
                     bool cautious) {
  const Reference& reference = examination.reference();
  const bool by_user = reference.source() == Reference::Source::kUser;
  if (examination.outputs().empty()) {
    if (!by_user) throw CannotJudge{v1::SKIP_NO_VALUES, "none of its results has a defined value"};
    throw CannotJudge{v1::SKIP_REPLAY_ERROR,
                      "the reference neither returned nor wrote a value that can be compared"};
  }
  v1::Verdict verdict;
  verdict.set_reference(reference.description());
  std::vector<Assessed> outputs;
  for (const Examined& output : examination.outputs()) {
    outputs.push_back(Assess(examination, output, rule));
    (*verdict.add_outputs() = output.check).set_outcome(outputs.back().outcome);
    verdict.set_score(std::max(verdict.score(), output.check.device().score()));
  }
  const auto& [worst, outcome, known] = Worst(outputs);
  const v1::OutputCheck& check = worst->check;
  verdict.set_outcome(outcome);
  if (known) verdict.set_known_inaccuracy(known->description);
  if (IsFinding(outcome)) {
    const auto slot = std::ranges::find(examination.slots(), check.name(), &Slot::name);
    const Slot wrong = slot == examination.slots().end() ? Slot() : *slot;
    verdict.set_reason(
        absl::StrCat(NameInReason(call, wrong.operand, check.name()), ": ", check.problem()));
    AddTensorNames(call, wrong, verdict);
    if (by_user && !reference.last_error().empty()) {
      absl::StrAppend(verdict.mutable_reason(),
                      "; the allowance may be too tight, because on slightly different inputs the "
                      "reference raised: ",
                      reference.last_error());
    }
    const Diagnosis diagnosis = known ? known->diagnosis
                                : check.device().score() > rule.warn_above()
                                    ? Diagnose(examination, *worst, cautious)
                                    : Diagnosis();
    verdict.set_cause(diagnosis.cause);
    verdict.set_cause_detail(diagnosis.detail);
    if (check.has_bench()) {
      verdict.set_blame(BenchIsWrongToo(check, rule) ? v1::BLAME_DEVICE_AND_BENCH
                                                     : v1::BLAME_DEVICE_ONLY);
    }
  } else if (check.outcome() == v1::OUTCOME_SKIP) {
    const bool any_passed =
        std::ranges::count(verdict.outputs(), v1::OUTCOME_PASS, &v1::OutputCheck::outcome) > 0;
    verdict.set_outcome(any_passed ? v1::OUTCOME_PASS : v1::OUTCOME_SKIP);
    verdict.set_skip(any_passed ? v1::SKIP_UNSPECIFIED : v1::SKIP_UNSUPPORTED);
    verdict.set_reason(absl::StrCat(check.name(), ": ", check.problem()));
  } else {
    verdict.set_reason(worst->exact ? "exact" : "within the tolerance of " + check.tolerance());
  }

  return verdict;
}

}  // namespace

void AddIllegalWrites(const Recording& recording, const std::vector<Slot>& slots,
                      const WrittenMemory& written, int first_item, v1::Verdict& verdict) {
  const std::vector<IllegalWrite> illegal_writes = FindIllegalWrites(recording, slots, written);
  if (illegal_writes.empty()) return;
  const std::vector<std::string> names = OperandNames(recording.call(), first_item);
  for (const IllegalWrite& illegal : illegal_writes) {
    v1::OutputCheck& memory = *verdict.add_outputs();
    memory.set_name(names[illegal.operand]);
    memory.set_outcome(v1::OUTCOME_FAIL);
    memory.set_problem(illegal.problem);
    // Values in the wrong places are a sign of ignored strides, and the gaps get written with them.
    if (verdict.outcome() == v1::OUTCOME_FAIL && verdict.cause() != v1::CAUSE_UNKNOWN &&
        verdict.known_inaccuracy().empty()) {
      continue;
    }
    verdict.set_outcome(v1::OUTCOME_FAIL);
    verdict.clear_skip();
    verdict.clear_cause_detail();
    verdict.clear_blame();
    verdict.clear_known_inaccuracy();
    verdict.set_score(INFINITY);
    verdict.set_cause(illegal.cause);
    const int operand = static_cast<int>(illegal.operand);
    verdict.set_reason(absl::StrCat(NameInReason(recording.call(), operand, memory.name()), ": ",
                                    illegal.problem));
    verdict.clear_tensors();
    AddTensorNames(recording.call(), {.operand = operand}, verdict);
  }
}

std::optional<v1::Verdict> SkipOnError(const std::function<void()>& body) try {
  body();
  return std::nullopt;
} catch (const CannotJudge& why) {
  return Skipped(why.skip, why.reason);
} catch (const c10::Error& error) {
  return Skipped(v1::SKIP_REPLAY_ERROR,
                 absl::StrCat("the reference raised: ", FirstLine(error.what_without_backtrace())));
} catch (const std::exception& error) {
  return Skipped(v1::SKIP_REPLAY_ERROR,
                 absl::StrCat("the reference raised: ", FirstLine(error.what())));
}

Judgement JudgePart(const v1::Call& call, int first_item, const WrittenMemory* of_whole,
                    const ContentReader& read, const JudgeOptions& options,
                    const v1::Policy::Rule& rule) {
  const Recording recording(call, read, options.joining);
  Traits traits(call, options.extensions.meaning ? &options.extensions.meaning->chain : nullptr);
  if (options.joining != nullptr) traits.AllowForRanks(call, options.joining->partial);
  std::optional<Examination> examination;
  Judgement judgement;
  v1::Verdict& verdict = judgement.verdict;
  const std::optional<v1::Verdict> skip = SkipOnError([&] {
    if (IsRandom(call)) {
      verdict = JudgeRandom(recording, traits, rule);
    } else {
      examination.emplace(recording, traits, rule, options.extensions, options.bench, first_item);
      verdict = Conclude(call, *examination, rule, options.cautious);
      judgement.finite_where_written =
          std::ranges::all_of(examination->outputs(), [](const Examined& output) {
            return output.unwritten && output.actual.isfinite().all().item<bool>();
          });
    }
  });
  if (skip) verdict = *skip;
  // What follows only adds to a verdict, so an error in it leaves the outcome as it is.
  const std::optional<v1::Verdict> unchecked = SkipOnError([&] {
    // A schema says what an operator may write, even if its values cannot be checked.
    if (!examination && call.kind() == v1::Call::KIND_API) return;
    const std::vector<Slot> slots = examination ? examination->slots() : SlotsOf(call, first_item);
    std::optional<WrittenMemory> own;
    AddIllegalWrites(recording, slots, of_whole != nullptr ? *of_whole : own.emplace(call, slots),
                     first_item, verdict);
  });
  if (unchecked && verdict.outcome() != v1::OUTCOME_SKIP) {
    absl::StrAppend(verdict.mutable_reason(),
                    "; its memory was not checked: ", unchecked->reason());
  }
  ApplyAcceptance(rule, verdict);
  if (options.inspect) {
    options.inspect(recording, examination ? &*examination : nullptr, first_item, verdict);
  }
  if (options.explain && examination) {
    const std::optional<v1::Verdict> unexplained = SkipOnError([&] {
      judgement.expectation = BuildExpectation(*examination, options.explain, !options.cautious);
    });
    if (unexplained) verdict.set_reason(unexplained->reason());  // Nobody stores this verdict.
  }
  if (verdict.outcome() != v1::OUTCOME_FAIL || options.error_data_prefix.empty()) return judgement;
  const std::optional<v1::Verdict> unsaved = SkipOnError([&] {
    judgement.error_data =
        SaveErrorData(recording, examination ? &*examination : nullptr,
                      absl::StrCat(options.error_data_prefix,
                                   first_item == 0 ? "" : absl::StrCat(".from_item_", first_item)));
  });
  if (unsaved) judgement.error_data = absl::InternalError(unsaved->reason());
  return judgement;
}

}  // namespace probe
