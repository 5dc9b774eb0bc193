#include "comparator/judge/traits.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/operators/operator_classes.h"
#include "common/record/layout.h"
#include "common/record/record.h"
#include "comparator/judge/formulas/formulas.h"
#include "comparator/rules/scratch_results.h"

namespace probe {
namespace {

using absl::StrContains;

std::string_view StemOf(const v1::Call& call) {
  const std::string_view base = OperatorName(call.op().name().text()).base;
  return absl::StripSuffix(absl::StripPrefix(base, "_foreach_"), "_");
}

bool IsTrue(const v1::Value* value) { return value != nullptr && value->boolean(); }

const v1::Tensor* TensorArgument(const v1::Call& call, std::string_view name) {
  const v1::Value* value = FindArgument(call, name);
  return value != nullptr && value->has_tensor() ? &call.tensors(value->tensor()) : nullptr;
}

bool IsExact(const v1::Call& call, std::string_view stem) {
  if (IsOneOf(stem, {"index_put", "_index_put_impl", "_unsafe_index_put", "put"})) {
    return !IsTrue(FindArgument(call, "accumulate"));
  }
  if (stem == "scatter") return FindArgument(call, "reduce") == nullptr;
  if (stem == "round") return FindArgument(call, "decimals") == nullptr;
  if (IsOneOf(stem, {"abs", "sgn"})) {
    return std::ranges::none_of(
        call.tensors(), [](const v1::Tensor& tensor) { return Info(tensor.dtype()).parts() == 2; });
  }
  return OperatorHasTag(call.op().name().text(), at::Tag::view_copy) ||
         IsOneOf(stem,
                 {// Copies and constants
                  "clone", "copy", "_to_copy", "cat", "stack", "_stack", "_chunk_cat", "repeat",
                  "flip", "roll", "rot90", "tril", "triu", "fill", "zero", "zeros", "zeros_like",
                  "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like", "new_full",
                  "scalar_tensor", "eye", "_local_scalar_dense", "diag_embed", "block_diag",
                  "constant_pad_nd", "reflection_pad1d", "reflection_pad2d", "reflection_pad3d",
                  "replication_pad1d", "replication_pad2d", "replication_pad3d", "pixel_shuffle",
                  "pixel_unshuffle", "channel_shuffle", "im2col", "complex", "_conj_physical",
                  "slice_scatter", "select_scatter", "diagonal_scatter", "slice_backward",
                  "select_backward", "diagonal_backward", "split_with_sizes_copy",
                  // Selection
                  "embedding", "index", "_unsafe_index", "index_select", "gather", "take",
                  "index_copy", "index_fill", "masked_fill", "masked_select", "masked_scatter",
                  "where", "max", "min", "amax", "amin", "aminmax", "maximum", "minimum", "fmax",
                  "fmin", "clamp", "clamp_min", "clamp_max", "sort", "topk", "kthvalue", "median",
                  "nanmedian", "mode", "cummax", "cummin", "max_pool2d_with_indices",
                  "max_pool3d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool3d",
                  "_unique", "_unique2", "unique_dim", "unique_consecutive", "nan_to_num",
                  // Arithmetic that cannot round
                  "neg", "relu", "threshold", "threshold_backward", "hardtanh", "sign", "ceil",
                  "floor", "trunc", "copysign", "nextafter", "heaviside"});
}

int64_t Elements(const v1::Tensor& tensor) { return Layout::Of(tensor).ElementCount(); }

int64_t ReductionLength(const v1::Call& call, const Traits& traits) {
  if (traits.pointwise || traits.exact) return 1;
  if (traits.matmul && traits.sum_of_products) {
    for (const char* name : {"mat1", "batch1", "mat", "self"}) {
      const v1::Tensor* left = TensorArgument(call, name);
      if (left == nullptr || left->shape().empty()) continue;
      return *left->shape().rbegin() * (traits.stem == "addbmm" ? left->shape(0) : 1);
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
  if (IsOneOf(traits.stem, {"sum", "mean", "nansum"})) length = 1;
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

Traits::Traits(const v1::Call& call) : stem(StemOf(call)) {
  const std::string& op = call.op().name().text();
  if (op.starts_with("fsdp::") && FindFormula(op)) {
    exact = true;
    return;
  }
  if (!op.starts_with("aten::")) {
    staged = true;  // A fused kernel, of whose inside nothing is known.
    attention = StrContains(stem, "attention");
    reduction_length = ReductionLength(call, *this);
    return;
  }
  exact = IsExact(call, stem);
  pointwise = OperatorHasTag(op, at::Tag::pointwise) ||
              IsOneOf(stem, {"gelu", "gelu_backward", "_fused_adam", "_fused_adamw", "_fused_sgd",
                             "_fused_adagrad"}) ||
              (StrContains(op, "::_foreach_") && !IsOneOf(stem, {"norm", "powsum", "max"}));
  arithmetic = pointwise && (stem.starts_with("_fused_") ||
                             IsOneOf(stem, {"add", "sub", "rsub", "mul", "div", "addcmul",
                                            "addcdiv", "lerp", "sqrt", "rsqrt", "reciprocal"}));
  activation = IsOneOf(
      absl::StripSuffix(stem, "_backward"),
      {"gelu", "silu", "mish", "elu", "softplus", "hardswish", "hardsigmoid", "_log_softmax"});
  const bool product = IsOneOf(stem, {"mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv",
                                      "dot", "vdot", "_grouped_mm"});
  attention = StrContains(stem, "attention");
  const bool linear_algebra = stem.starts_with("linalg_") || stem.starts_with("_linalg_") ||
                              StrContains(stem, "cholesky") ||
                              IsOneOf(stem, {"triangular_solve", "ormqr", "geqrf"});
  matmul = product || attention || (linear_algebra && stem != "linalg_vector_norm") ||
           IsOneOf(stem, {"_addmm_activation", "_scaled_mm", "_trilinear", "_euclidean_dist",
                          "matmul_backward"});
  convolution = StrContains(stem, "conv") && !StrContains(stem, "convert");
  recurrent = StrContains(stem, "rnn") || StrContains(stem, "lstm") || StrContains(stem, "gru");
  sum_of_products = product || IsOneOf(stem, {"convolution", "convolution_backward", "sum"});
  accumulates =
      sum_of_products || IsOneOf(stem, {"mean", "nansum", "cumsum", "embedding_dense_backward",
                                        "index_add", "scatter_add", "index_put", "_index_put_impl",
                                        "linalg_vector_norm", "norm", "_scaled_mm"});
  // A convolution's gradients are commonly added up window by window, or sample by sample.
  staged = attention || (convolution && StrContains(stem, "backward")) || recurrent ||
           (matmul && !product && stem != "_scaled_mm") || stem.starts_with("_fft_");
  reduction_length = ReductionLength(call, *this);
}

bool IsUnspecified(const v1::Call& call, const Slot& slot) {
  const int result = slot.operand < 0 ? slot.result : slot.returned_as;
  return result >= 0 && IsScratchResult(call, result);
}

std::optional<UnwrittenPart> FindUnwrittenPart(const Recording& recording, const Traits& traits) {
  if (traits.stem != "_grouped_mm") return std::nullopt;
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
  if (call.raised()) {
    throw CannotJudge{v1::SKIP_RAISED, call.phase() == v1::PHASE_RECOMPUTE
                                           ? "checkpointing ended the recomputation in this call"
                                           : "it raised an exception in training"};
  }
  if (Communicates(name.space)) {
    throw CannotJudge{v1::SKIP_SIDE_EFFECTS,
                      "it communicates with other ranks, so it is never run"};
  }
  if (name.space == "profiler" ||
      (name.space == "aten" &&
       (IsOneOf(name.base, {"from_file", "_print", "record_stream", "_backward", "_pin_memory"}) ||
        StrContains(name.base, "cufft") || FindArgument(call, "filename") != nullptr))) {
    throw CannotJudge{v1::SKIP_SIDE_EFFECTS,
                      "it has effects outside its tensors, so it is never run"};
  }
  if (name.space == "aten" && LeavesUninitialised(name.base)) {
    throw CannotJudge{v1::SKIP_UNINITIALISED, "its output is uninitialised memory"};
  }
  if (call.results().empty() && call.writes().empty()) {
    throw CannotJudge{v1::SKIP_NO_VALUES, "it neither returns nor writes a value"};
  }
  if (name.space == "aten" &&
      (IsOneOf(name.base, {"is_set_to", "is_pinned", "_has_same_storage_numel",
                           "_has_compatible_shallow_copy_type", "_fused_sdp_choice",
                           "_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"}))) {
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
  if (name.space == "aten" &&
      IsOneOf(name.base, {"as_strided_copy", "as_strided_scatter", "_reshape_alias_copy"})) {
    throw CannotJudge{v1::SKIP_UNSUPPORTED, "it depends on more than its tensors' values"};
  }
}

}  // namespace probe
