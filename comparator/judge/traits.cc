#include "comparator/judge/traits.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/operators/operator_facts.h"
#include "common/record/layout.h"
#include "common/record/record.h"
#include "comparator/judge/formulas/formulas.h"
#include "comparator/rules/scratch_results.h"

namespace probe {
namespace {

bool IsTrue(const v1::Value* value) { return value != nullptr && value->boolean(); }

const v1::Tensor* TensorArgument(const v1::Call& call, std::string_view name) {
  const v1::Value* value = FindArgument(call, name);
  return value != nullptr && value->has_tensor() ? &call.tensors(value->tensor()) : nullptr;
}

bool IsExact(const v1::Call& call, const OperatorFacts& facts) {
  if (facts.Has(Fact::kExactIfReal)) {
    return std::ranges::none_of(
        call.tensors(), [](const v1::Tensor& tensor) { return Info(tensor.dtype()).parts() == 2; });
  }
  if (facts.Has(Fact::kExact)) {
    return !IsTrue(FindArgument(call, "accumulate")) && FindArgument(call, "reduce") == nullptr &&
           FindArgument(call, "decimals") == nullptr;
  }
  return OperatorHasTag(call.op().name().text(), at::Tag::view_copy);
}

int64_t Elements(const v1::Tensor& tensor) { return Layout::Of(tensor).ElementCount(); }

int64_t ReductionLength(const v1::Call& call, const Traits& traits) {
  if (traits.pointwise || traits.exact) return 1;
  if (traits.matmul && traits.sum_of_products) {
    for (const char* name : {"mat1", "batch1", "mat", "self"}) {
      const v1::Tensor* left = TensorArgument(call, name);
      if (left == nullptr || left->shape().empty()) continue;
      return *left->shape().rbegin() * (traits.stem() == "addbmm" ? left->shape(0) : 1);
    }
  }
  // In general: a whole dimension, or as many inputs as there are for each output.
  int64_t largest_input = 1;
  int64_t length = 1;
  int64_t smallest_output = INT64_MAX;
  for (const v1::Argument& argument : call.arguments()) {
    ForEachTensor(argument.value(), [&](uint32_t position) {
      const v1::Tensor& tensor = call.tensors(position);
      largest_input = std::max(largest_input, Elements(tensor));
      for (const int64_t size : tensor.shape()) length = std::max(length, size);
    });
  }
  for (const Slot& slot : SlotsOf(call, 0)) {
    const int64_t count =
        slot.recorded.has_tensor() ? Elements(call.tensors(slot.recorded.tensor())) : 0;
    if (count > 0) smallest_output = std::min(smallest_output, count);
  }
  if (traits.facts.Has(Fact::kPlainSum)) length = 1;
  if (const v1::Tensor* weight = traits.convolution ? TensorArgument(call, "weight") : nullptr;
      weight != nullptr && weight->shape_size() > 1 && Elements(*weight) > 0) {
    length = Elements(*weight) / std::min(weight->shape(0), weight->shape(1));
    if (const v1::Tensor* grad = TensorArgument(call, "grad_output"); grad != nullptr) {
      length = std::max(length, Elements(*grad) / std::min(weight->shape(0), weight->shape(1)));
    }
  }
  return std::max(length, largest_input / smallest_output);
}

}  // namespace

v1::DType Narrower(v1::DType a, v1::DType b) {
  const auto digits = [](v1::DType type) {
    return Info(Info(type).floating() ? type : v1::DTYPE_FLOAT64).mantissa_bits;
  };
  const v1::DType narrower = digits(b) < digits(a) ? b : a;
  return Info(narrower).floating() ? narrower : v1::DTYPE_FLOAT64;
}

void Chain::Join(const Chain& other) {
  narrowest = Narrower(narrowest, other.narrowest);
  reduction_length = std::max(reduction_length, other.reduction_length);
  exact = exact && other.exact;
  may_stay_finite = may_stay_finite || other.may_stay_finite;
  matmul = matmul || other.matmul;
  convolution = convolution || other.convolution;
  scatters_sums = scatters_sums || other.scatters_sums;
}

bool Chain::RoundsOnlyBetweenOperators() const {
  return Info(narrowest).size == 2 && !exact && !matmul && !convolution && !scatters_sums;
}

// `probe check` names an API's backward half "dumped.<API>.backward".
Traits::Traits(const v1::Call& call, const Chain* of_program)
    : facts(of_program != nullptr ? "" : absl::StripSuffix(call.op().name().text(), ".backward")),
      chain(of_program) {
  if (chain != nullptr) {
    exact = chain->exact;
    matmul = chain->matmul;
    convolution = chain->convolution;
    staged = true;
    reduction_length = chain->reduction_length;
    return;
  }
  const std::string& op = call.op().name().text();
  if (op.starts_with("fsdp::") && FindFormula(op)) {
    exact = true;
    return;
  }
  if (!op.starts_with("aten::")) {
    staged = true;  // A fused kernel, of whose inside nothing is known.
    attention = facts.Has(Fact::kAttention);
    reduction_length = ReductionLength(call, *this);
    return;
  }
  using enum Fact;
  exact = IsExact(call, facts);
  pointwise = OperatorHasTag(op, at::Tag::pointwise) || facts.Has(kPointwise) ||
              facts.Has(kFusedOptimizer) ||
              (OperatorName(op).for_each() && !facts.Has(kReducesEachItem));
  arithmetic = pointwise && (facts.Has(kFusedOptimizer) || facts.Has(kArithmetic));
  activation = facts.Has(kActivation);
  attention = facts.Has(kAttention);
  convolution = facts.Has(kConvolution);
  recurrent = facts.Has(kRecurrent);
  const bool product = facts.Has(kMatrixProduct), scaled = facts.Has(kScaledProduct);
  matmul = product || scaled || attention || facts.Has(kUsesMatrixProducts);
  sum_of_products = product || facts.Has(kSumOfProducts);
  accumulates = sum_of_products || scaled || facts.Has(kPlainSum) || facts.Has(kAccumulates) ||
                facts.Has(kScattersSums);
  staged = facts.IsStaged(/*backward=*/absl::StrContains(stem(), "backward"));
  reduction_length = ReductionLength(call, *this);
}

void Traits::AllowForRanks(const v1::Call& call, bool partial) {
  exact = (exact || OperatorIsView(call.op().name().text())) && !partial;
  // It may take several kernels. Each has been held to its own, tighter allowance.
  staged = !exact;
  reduces_partials = partial;
}

bool IsUnspecified(const v1::Call& call, const Slot& slot) {
  const int result = slot.operand < 0 ? slot.result : slot.returned_as;
  return result >= 0 && IsScratchResult(call, result);
}

std::optional<UnwrittenPart> FindUnwrittenPart(const Recording& recording, const Traits& traits) {
  if (traits.stem() != "grouped_mm") return std::nullopt;
  const v1::Tensor* left = TensorArgument(recording.call(), "self");
  const v1::Tensor* right = TensorArgument(recording.call(), "mat2");
  const v1::Value* offsets = FindArgument(recording.call(), "offs");
  if (left == nullptr || right == nullptr || left->shape_size() == right->shape_size() ||
      offsets == nullptr || !offsets->has_tensor()) {
    return std::nullopt;
  }
  const at::Tensor& ends = recording.at(offsets->tensor());
  return UnwrittenPart{.dim = left->shape_size() == 2 ? 0 : 1,
                       .first = ends.numel() == 0 ? 0 : ends[-1].item<int64_t>()};
}

bool IsRandom(const v1::Call& call) {
  for (const char* name : {"train", "training"}) {
    const v1::Value* training = FindArgument(call, name);
    if (training != nullptr && training->has_boolean() && !training->boolean()) return false;
  }
  // Attention and recurrent kernels are marked as random even with no dropout, and some of their
  // backward kernels not even with it.
  for (const char* name : {"dropout_p", "dropout"}) {
    const v1::Value* rate = FindArgument(call, name);
    if (rate != nullptr && rate->has_real()) return rate->real() != 0;
  }
  if (const v1::Value* keep = FindArgument(call, "keep_prob");
      keep != nullptr && keep->has_real()) {
    return keep->real() != 1;
  }
  return OperatorHasTag(call.op().name().text(), at::Tag::nondeterministic_seeded);
}

void RequireReplayable(const v1::Call& call) {
  const OperatorName name(call.op().name().text());
  const auto has = [&](Fact fact) { return name.space == "aten" && HasFact(name.base, fact); };
  if (call.raised()) {
    throw CannotJudge{v1::SKIP_RAISED, call.phase() == v1::PHASE_RECOMPUTE
                                           ? "checkpointing ended the recomputation in this call"
                                           : "it raised an exception in training"};
  }
  if (Communicates(name.space)) {
    throw CannotJudge{v1::SKIP_SIDE_EFFECTS,
                      "it communicates with other ranks, so it is never run"};
  }
  if (name.space == "profiler" || has(Fact::kSideEffects) ||
      (name.space == "aten" && FindArgument(call, "filename") != nullptr)) {
    throw CannotJudge{v1::SKIP_SIDE_EFFECTS,
                      "it has effects outside its tensors, so it is never run"};
  }
  if (has(Fact::kAllocates)) {
    throw CannotJudge{v1::SKIP_UNINITIALISED, "its output is uninitialised memory"};
  }
  if (call.results().empty() && call.writes().empty()) {
    throw CannotJudge{v1::SKIP_NO_VALUES, "it neither returns nor writes a value"};
  }
  if (has(Fact::kDescribesMemory)) {
    throw CannotJudge{v1::SKIP_NO_VALUES,
                      "it answers a question about memory or the backend, and computes no values"};
  }
  if (name.space == "aten" && name.base == "set_" && name.overload.starts_with("source_Storage")) {
    throw CannotJudge{v1::SKIP_NO_VALUES,
                      "it points a tensor at a storage, and computes no values"};
  }
  const auto meta = [](const v1::Tensor& tensor) { return tensor.unreadable().text() == "meta"; };
  const std::vector<Slot> slots =
      std::ranges::any_of(call.tensors(), meta) ? SlotsOf(call, 0) : std::vector<Slot>();
  if (!slots.empty() && std::ranges::all_of(slots, [&](const Slot& slot) {
        return slot.recorded.has_tensor() && meta(call.tensors(slot.recorded.tensor()));
      })) {
    throw CannotJudge{v1::SKIP_NO_VALUES, "its results are meta tensors, which have no values"};
  }
  for (const v1::Tensor& tensor : call.tensors()) {
    if (!tensor.has_unreadable()) continue;
    throw CannotJudge{v1::SKIP_UNSUPPORTED,
                      absl::StrCat("probe cannot read ", tensor.unreadable().text(), " tensors")};
  }
  if (has(Fact::kReadsStorage)) {
    throw CannotJudge{v1::SKIP_UNSUPPORTED, "it depends on more than its tensors' values"};
  }
}

}  // namespace probe
