#include "comparator/judge/program/derivative.h"

#include <utility>

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/record/record.h"
#include "common/record/verdict.h"
#include "comparator/judge/call_verdict.h"
#include "comparator/judge/intermediate_noise.h"
#include "comparator/judge/program/differences.h"
#include "comparator/judge/program/loading.h"
#include "comparator/judge/program/piece.h"
#include "comparator/rules/policy.h"
#include "comparator/rules/remarks.h"

namespace probe {
namespace {

// A replay of the forward that is further than this from what the job got, relative to its size,
// has missed something that the forward did. Smaller errors are for the operators' own verdicts.
constexpr double kOtherForward = 0.1;

// Whether both are tensors with the same layout and bytes.
bool SameValues(const v1::Call& call, const v1::Value& a, const v1::Value& b) {
  if (!a.has_tensor() || !b.has_tensor()) return false;
  const v1::Tensor &x = call.tensors(static_cast<int>(a.tensor())),
                   &y = call.tensors(static_cast<int>(b.tensor()));
  return x.has_content() && x.dtype() == y.dtype() && std::ranges::equal(x.shape(), y.shape()) &&
         std::ranges::equal(x.strides(), y.strides()) &&
         x.content().digests() == y.content().digests() && x.content().data() == y.content().data();
}

int64_t AskedGradients(const v1::Call& call) {
  return std::ranges::count_if(call.results(), [](const v1::Value& v) { return !v.has_opaque(); });
}

// Whether the one output with a gradient is an input, whatever the forward did to it.
bool ReturnsItsInput(const v1::Call& call, const v1::Part& forward) {
  // With a second input it may only be that a scale is still 1, or an adapter 0.
  if (AskedGradients(call) != 1) return false;
  for (int i = 0; forward.results_size() == 1 && i < call.results_size(); ++i) {
    const v1::Value& input = forward.arguments(i + 1).value();
    if (call.results(i).has_tensor() && SameValues(call, input, forward.results(0).value()) &&
        call.tensors(static_cast<int>(input.tensor())).statistics().sum_of_squares() > 0) {
      return true;
    }
  }
  return false;
}

// Whether the user has written a reference for the function itself, such as "Autograd.Swiglu".
std::optional<Kernel> FindOwnReference(const v1::Call& call, const Extensions& extensions) {
  return extensions.find_reference ? extensions.find_reference(call.api().name().text())
                                   : std::nullopt;
}

// That function's forward, as a call of its own.
Piece ForwardOf(const v1::Call& call, const v1::Part& forward) {
  Piece piece(call);
  for (int i = 0; i < call.results_size(); ++i)
    piece.AddInput(forward.arguments(i + 1).value(), i + 1);
  for (const v1::Argument& output : forward.results()) piece.AddResult(output.value());
  return piece;
}

// Gives the piece's outputs the names of gradients, and a finding its cause.
void SpeakOfGradients(const v1::Call& call, v1::Verdict& verdict) {
  bool named = !IsFinding(verdict.outcome());
  for (v1::OutputCheck& output : *verdict.mutable_outputs()) {
    int input = 0;
    if (!absl::SimpleAtoi(absl::StripPrefix(output.name(), "output "), &input)) continue;
    output.set_name(GradientName(call, input));
    if (output.outcome() != verdict.outcome() || std::exchange(named, true)) continue;
    verdict.set_reason(absl::StrCat(output.name(), ": ", output.problem()));
    if (IsNone(call.results(input))) {
      verdict.set_cause(v1::CAUSE_MISSING_GRADIENT);
      verdict.set_cause_detail("the backward returned None, and the forward depends on that input");
    } else if (verdict.cause() != v1::CAUSE_NAN_MADE && verdict.cause() != v1::CAUSE_WRONG_SHAPE) {
      const bool scaled = verdict.cause() == v1::CAUSE_CONSTANT_SCALE;
      verdict.set_cause_detail(absl::StrCat("the backward is not the derivative of its forward",
                                            scaled ? "; " + verdict.cause_detail() : ""));
      verdict.set_cause(v1::CAUSE_WRONG_DERIVATIVE);
    }
  }
}

// The derivative of a recorded forward, as a piece whose arguments are the forward's inputs and
// then the gradients of its outputs.
class Derivative {
 public:
  // Throws CannotJudge. With the function's own `reference`, the recorded forward is not used.
  Derivative(const Recording& recording, const v1::Part& forward, const Extensions& extensions,
             std::optional<Kernel> reference)
      : call_(recording.call()),
        forward_(forward),
        extensions_(extensions),
        reference_(std::move(reference)),
        piece_(call_) {
    uint32_t memory = 0;
    for (int i = 1; i < forward.arguments_size(); ++i)
      piece_.AddInput(forward.arguments(i).value(), ++memory);
    for (const v1::Argument& gradient : call_.arguments())
      piece_.AddInput(gradient.value(), ++memory);
    for (const v1::Value& gradient : call_.results()) piece_.AddResult(gradient);
    if (reference_) return;
    if (!forward.name().text().empty()) throw CannotJudge{v1::SKIP_OPAQUE, forward.name().text()};
    piece_.program() = *LoadProgram(forward, recording);
    RequireSameForward(recording);
  }

  Judgement Judge(const ContentReader& read, const JudgeOptions& options,
                  const v1::Policy::Rule& rule) {
    Chain chain = ChainOfBackward();
    if (reference_) {
      Judgement of_forward =
          ForwardOf(call_, forward_)
              .Judge({*reference_, nullptr, "the user's reference", chain}, read, options, rule);
      v1::Verdict& verdict = of_forward.verdict;
      verdict.set_reason("its forward's " + verdict.reason());
      if (verdict.outcome() == v1::OUTCOME_FAIL) return of_forward;
    }
    chain.may_stay_finite = true;
    Judgement judgement = piece_.Judge(
        {[this](const Arguments& a) { return Gradients(a); }, nullptr,
         reference_ ? "the derivative of the user's reference" : "the derivative of its forward",
         chain},
        read, options, rule);
    SpeakOfGradients(call_, judgement.verdict);
    return judgement;
  }

  // Whether the backward gave a gradient to an input that the forward has no derivative for.
  bool gives_surrogate() const { return gives_surrogate_; }

 private:
  size_t inputs() const { return forward_.arguments_size() - 1; }

  const v1::Tensor& RecordOf(const v1::Value& value) const {
    return call_.tensors(static_cast<int>(value.tensor()));
  }
  bool IsZero(const v1::Value& value) const {
    return RecordOf(value).statistics().sum_of_squares() == 0;
  }

  // Whether the backward hands an incoming gradient on whole, where the forward only keeps or drops
  // each element. That is the straight-through estimate of a clamp or a mask. A
  // ReLU is no such gate, and a backward that ignores its mask has forgotten it. Nor is a choice
  // between two trained inputs, unless the second is the mask.
  bool PassesGate(const v1::Value& given, const at::Tensor& input, const at::Tensor& derivative,
                  const std::vector<c10::IValue>& arguments) const {
    for (int i = 0; i < call_.arguments_size(); ++i) {
      if (!SameValues(call_, given, call_.arguments(i).value())) continue;
      const at::Tensor& incoming = arguments[inputs() + i].toTensor();
      const at::Tensor kept = derivative == incoming;
      if (kept.all().item<bool>() || !(kept | (derivative == 0)).all().item<bool>()) continue;
      const auto keeps = [&](const at::Tensor& chosen) {
        return ((kept == chosen) | (incoming == 0) | (input == 0)).all().item<bool>();
      };
      if (AskedGradients(call_) == 1) return input.is_complex() || !keeps(input > 0);
      return std::ranges::any_of(
          std::span(arguments).first(inputs()), [&](const c10::IValue& mask) {
            return mask.isTensor() && mask.toTensor().sizes() == kept.sizes() &&
                   keeps(mask.toTensor() == 1);
          });
    }
    return false;
  }

  void RequireSameForward(const Recording& recording) const {
    std::vector<c10::IValue> values;
    for (int i = 1; i < forward_.arguments_size(); ++i) {
      const v1::Value& value = forward_.arguments(i).value();
      values.push_back(value.has_tensor() ? c10::IValue(recording.Take(value.tensor()))
                                          : c10::IValue());
    }
    const Results outputs = piece_.Run(values, extensions_, Interpreter::Mode::kWide);
    for (int i = 0; i < forward_.results_size(); ++i) {
      const v1::Value& recorded = forward_.results(i).value();
      if (!recorded.has_tensor() || !outputs[i].isTensor()) continue;
      const at::Tensor theirs = Numbers(recording.Take(recorded.tensor()));
      const at::Tensor ours = Numbers(outputs[i].toTensor());
      const auto norm = [](const at::Tensor& x) {
        return x.nan_to_num(0, 0, 0).norm().item<double>();
      };
      if (ours.sizes() != theirs.sizes() || (ours.isnan() & theirs.isfinite()).any().item<bool>() ||
          norm(ours - theirs) > kOtherForward * std::max(norm(ours), norm(theirs))) {
        throw CannotJudge{v1::SKIP_OPAQUE,
                          "the operators of its forward do not lead to its outputs, so it computes "
                          "something outside the dispatcher, or one of its kernels is wrong"};
      }
    }
  }

  Chain ChainOfBackward() {
    Chain chain{.exact = false, .matmul = reference_.has_value(), .as_written = false};
    for (const v1::Tensor& tensor : piece_.call().tensors()) {
      chain.narrowest = Narrower(chain.narrowest, tensor.dtype());
    }
    for (const Node& node : piece_.program().nodes()) {
      const OperatorFacts facts(node.op());
      chain.matmul |= facts.Has(Fact::kMatrixProduct) || facts.Has(Fact::kAttention) ||
                      !node.op().starts_with("aten::");
      chain.convolution |= facts.Has(Fact::kConvolution);
      for (const Node::Result& result : node.results()) {
        chain.narrowest = Narrower(chain.narrowest, result.dtype());
      }
    }
    const v1::Part* narrowest = FindPart(call_, v1::Part::KIND_NARROWEST_DTYPE);
    if (narrowest != nullptr && !narrowest->arguments().empty()) {
      chain.narrowest = Narrower(chain.narrowest, narrowest->arguments(0).value().dtype());
    }
    chain.reduction_length = Traits(piece_.call()).reduction_length;
    return chain;
  }

  Results Forward(Arguments given, const std::vector<c10::IValue>& values) const {
    if (!reference_) return piece_.Run(values, extensions_, Interpreter::Mode::kDifferentiable);
    const size_t count = call_.results_size();
    given.names.resize(count);
    given.values.resize(count);
    for (size_t i = 0; i < count; ++i) {
      // The reference may write to its arguments.
      given.values[i] = values[i].isTensor() ? values[i].toTensor().clone() : values[i];
    }
    const c10::IValue returned = (*reference_)(given).at(0);
    Results outputs = returned.isList() ? returned.toListRef().vec() : Results{returned};
    outputs.resize(call_.arguments_size());
    return outputs;
  }

  Results Gradients(const Arguments& given_arguments) {
    const std::vector<c10::IValue>& arguments = given_arguments.values;
    const c10::AutoGradMode with_gradients(true);
    std::vector<c10::IValue> values(
        arguments.begin(), arguments.begin() + std::ssize(arguments) - call_.arguments_size());
    Tensors sources;
    std::vector<int> asked;
    for (int i = 0; i < call_.results_size(); ++i) {
      if (call_.results(i).has_opaque() || !values[i].isTensor() ||
          !IsFloating(values[i].toTensor())) {
        continue;
      }
      values[i] =
          sources.emplace_back(IntermediateNoise::OffZero(values[i].toTensor()).requires_grad_());
      asked.push_back(i);
      // A tensor that is given again has the sum of its gradients in its first place.
      const uint32_t position = forward_.arguments(i + 1).value().tensor();
      for (int again = i + 1; again < call_.results_size(); ++again) {
        const v1::Value& other = forward_.arguments(again + 1).value();
        if (call_.results(again).has_opaque() && other.has_tensor() && other.tensor() == position) {
          values[again] = values[i];
        }
      }
    }
    const Results outputs = Forward(given_arguments, values);
    Tensors ends, incoming;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const c10::IValue& gradient = arguments[inputs() + i];
      if (!gradient.isTensor() || !outputs[i].isTensor()) continue;
      if (!outputs[i].toTensor().requires_grad()) {
        // The job trains through an output that has no derivative, such as a spike.
        gives_surrogate_ |= gradient.toTensor().any().item<bool>();
        continue;
      }
      ends.push_back(outputs[i].toTensor());
      incoming.push_back(gradient.toTensor());
    }
    Tensors found(sources.size());
    if (!ends.empty() && !sources.empty()) {
      found = torch::autograd::grad(ends, sources, incoming, false, false, /*allow_unused=*/true);
    }
    Results gradients(call_.results_size());
    for (size_t i = 0; i < asked.size(); ++i) {
      const v1::Value& given = call_.results(asked[i]);
      if (!found[i].defined()) {
        gives_surrogate_ |=
            given.has_tensor() && (!IsZero(given) || std::ranges::any_of(call_.results(), IsNone));
        if (given.has_tensor()) gradients[asked[i]] = at::zeros_like(sources[i].detach());
      } else if (given.has_tensor() || found[i].nan_to_num(0, 0, 0).any().item<bool>()) {
        gradients[asked[i]] = found[i].detach();
        if (!IntermediateNoise::Present())
          gives_surrogate_ |= PassesGate(given, sources[i].detach(), found[i], arguments);
      }
    }
    return gradients;
  }

  const v1::Call& call_;
  const v1::Part& forward_;
  const Extensions& extensions_;
  const std::optional<Kernel> reference_;
  Piece piece_;
  bool gives_surrogate_ = false;
};

v1::Verdict Failure(v1::Cause cause, const std::string& reason, std::string_view detail) {
  v1::Verdict verdict;
  verdict.set_outcome(v1::OUTCOME_FAIL);
  verdict.set_score(INFINITY);
  verdict.set_cause(cause);
  verdict.set_reason(reason);
  verdict.set_cause_detail(detail);
  return verdict;
}

std::optional<v1::Verdict> FindChangedSavedTensor(const Recording& recording) {
  const v1::Call& call = recording.call();
  for (const v1::Part& part : call.parts()) {
    if (part.kind() != v1::Part::KIND_SAVED_TENSOR || part.arguments().empty() ||
        part.results().empty() || !part.arguments(0).value().has_tensor() ||
        !part.results(0).value().has_tensor()) {
      continue;
    }
    const v1::Value &then = part.arguments(0).value(), &now = part.results(0).value();
    const uint32_t before = then.tensor(), after = now.tensor();
    if (SameValues(call, then, now) || !call.tensors(static_cast<int>(after)).has_content())
      continue;
    v1::Write write;
    write.set_before(before);
    write.set_after(after);
    if (const int64_t changed = ChangedElements(recording, write); changed > 0) {
      return Failure(
          v1::CAUSE_SAVED_TENSOR_CHANGED,
          absl::StrCat(Counted(changed, "element"), " of ",
                       NameOrShape(call.tensors(static_cast<int>(before))),
                       ", which its forward saved, changed before its backward read them"),
          kSavedTensorChanged);
    }
  }
  return std::nullopt;
}

// Whatever an opaque forward does with a weight that it is given, that weight is meant to be
// trained.
std::optional<v1::Verdict> FindUntrainedWeight(const v1::Call& call, const v1::Part& forward) {
  for (int i = 0; i < call.results_size() && i + 1 < forward.arguments_size(); ++i) {
    if (IsNone(call.results(i)) && forward.arguments(i + 1).name().text() == "parameter") {
      return Failure(v1::CAUSE_MISSING_GRADIENT,
                     absl::StrCat(GradientName(call, i), ": it is missing"),
                     "the backward returned None for a parameter that requires a gradient");
    }
  }
  return std::nullopt;
}

}  // namespace

Judgement JudgeDerivative(const Recording& recording, const ContentReader& read,
                          const JudgeOptions& options, const v1::Policy::Rule& rule) {
  const v1::Call& call = recording.call();
  const v1::Part& forward = *FindPart(call, v1::Part::KIND_FORWARD);
  const v1::Part* by_design = FindPart(call, v1::Part::KIND_BY_DESIGN);
  if (options.explain) {
    throw CannotJudge{v1::SKIP_UNSUPPORTED,
                      "a custom function's backward is the job's own code; call it in "
                      "check_operators() to see the fault again"};
  }
  if (forward.arguments().empty()) {
    return {by_design != nullptr
                ? Skipped(v1::SKIP_BY_DESIGN, by_design->name().text())
                : Skipped(v1::SKIP_UNSUPPORTED,
                          "probe cannot take its derivative: " + forward.name().text())};
  }
  if (call.arguments_size() != forward.results_size() ||
      call.results_size() >= forward.arguments_size()) {
    throw CannotJudge{v1::SKIP_UNSUPPORTED, "its gradients do not fit its forward"};
  }
  // The cause that a rule accepts is known only at the end.
  v1::Policy::Rule strict = rule;
  strict.clear_accept();
  Judgement judgement;
  v1::Verdict& verdict = judgement.verdict;
  bool surrogate = false;
  if (const std::optional<v1::Verdict> skip = SkipOnError([&] {
        Derivative derivative(recording, forward, options.extensions,
                              FindOwnReference(call, options.extensions));
        judgement = derivative.Judge(read, options, strict);
        surrogate = derivative.gives_surrogate();
      })) {
    verdict = *skip;
  }
  if (verdict.outcome() == v1::OUTCOME_PASS) return judgement;
  const v1::Part* doubt = FindPart(call, v1::Part::KIND_DOUBT);
  const bool doubted = doubt != nullptr && IsFinding(verdict.outcome()) &&
                       !FindOwnReference(call, options.extensions);
  if (by_design != nullptr || (surrogate && !doubted) || ReturnsItsInput(call, forward)) {
    return {Skipped(
        v1::SKIP_BY_DESIGN,
        by_design != nullptr
            ? by_design->name().text()
            : "its backward is a surrogate, such as a straight-through estimate or a reversal")};
  }
  if (doubted) verdict = Skipped(v1::SKIP_OPAQUE, doubt->name().text());
  if (verdict.skip() == v1::SKIP_OPAQUE || verdict.skip() == v1::SKIP_RANDOM ||
      verdict.skip() == v1::SKIP_REPLAY_ERROR) {
    if (std::optional<v1::Verdict> measured = JudgeByDifferences(recording, strict)) {
      verdict = *std::move(measured);
    } else if (verdict.skip() == v1::SKIP_OPAQUE) {
      absl::StrAppend(verdict.mutable_reason(),
                      "; give the function a reference with @probe.reference(\"",
                      call.api().name().text(), "\"), or turn \"rerun\" on");
    }
    if (verdict.outcome() == v1::OUTCOME_SKIP)
      verdict = FindUntrainedWeight(call, forward).value_or(verdict);
  }
  // A change to a saved tensor is harmless only if the gradients have been shown to be right.
  if (verdict.outcome() != v1::OUTCOME_PASS)
    verdict = FindChangedSavedTensor(recording).value_or(verdict);
  ApplyAcceptance(rule, verdict);
  return judgement;
}

}  // namespace probe
