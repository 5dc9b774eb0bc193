#include "comparator/judge/reference.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/operators/operator_facts.h"
#include "comparator/judge/formulas/formulas.h"

namespace probe {
namespace {

// Widening would only change what a comparison or a plain copy means, and cost time.
bool NeedsWidening(const v1::Call& call, const Traits& traits, const std::vector<Slot>& slots) {
  const auto floating = [&](const Slot& slot) {
    return slot.recorded.has_tensor()
               ? Info(call.tensors(slot.recorded.tensor()).dtype()).floating()
               : slot.recorded.has_real() || slot.recorded.has_complex();
  };
  if (call.kind() == v1::Call::KIND_API) return true;
  if (std::ranges::none_of(slots, floating)) return false;
  // The gradient of a maximum norm goes where a difference equals the saved, and so rounded,
  // result.
  const v1::Value* order = FindArgument(call, "p");
  if (order != nullptr && std::isinf(order->real()) && traits.stem().ends_with("_backward"))
    return false;
  if (!traits.exact) return true;
  // A conversion is checked against the true rounding, not against torch's.
  std::set<v1::DType> types;
  for (const v1::Tensor& tensor : call.tensors()) {
    if (Info(tensor.dtype()).floating()) types.insert(tensor.dtype());
  }
  return types.size() > 1 && traits.facts.Has(Fact::kConverts);
}

}  // namespace

std::optional<Kernel> FindBenchKernel(const v1::Call& call, const Extensions& extensions) {
  if (const Meaning* meaning = extensions.meaning) {
    return meaning->bench ? std::optional(meaning->bench) : std::nullopt;
  }
  const std::string& op = call.op().name().text();
  const bool allowed =
      op.starts_with("aten::") || (extensions.is_loaded && extensions.is_loaded(op));
  return allowed && call.kind() != v1::Call::KIND_API ? FindOperatorKernel(op) : std::nullopt;
}

Reference::Reference(const Recording& recording, const Traits& traits,
                     const std::vector<Slot>& slots, const Extensions& extensions)
    : recording_(recording) {
  const v1::Call& call = recording.call();
  const std::string& op = call.op().name().text();
  std::optional<Kernel> kernel;
  std::string_view source = "the user's reference";
  if (extensions.meaning != nullptr) {
    kernel = extensions.meaning->reference;
    source = extensions.meaning->description;
    source_ = Source::kProgram;
  } else if (extensions.find_reference) {
    kernel = extensions.find_reference(op);
  }
  if (!kernel) {
    kernel = FindFormula(op);
    source = "probe's own formula";
    source_ = Source::kFormula;
  }
  const bool own_kernel = !kernel;
  if (own_kernel) {
    source_ = Source::kKernel;
    kernel = FindBenchKernel(call, extensions);
    source = "the CPU kernel";
  }
  // A formula that only copies takes any dtype.
  if (own_kernel || (source_ == Source::kFormula && traits.exact)) {
    wide_ = NeedsWidening(call, traits, slots);
  }
  if (!kernel && op.starts_with("Triton.")) {
    throw CannotJudge{v1::SKIP_OPAQUE,
                      absl::StrCat("the Triton kernel has no reference; give it one "
                                   "with @probe.reference(\"",
                                   op, "\")")};
  }
  if (!kernel) {
    throw CannotJudge{v1::SKIP_UNKNOWN_OPERATOR,
                      absl::StrCat("unknown operator: the server has neither ", op,
                                   " nor a reference for it; see --load-library")};
  }
  kernel_ = *std::move(kernel);
  try {
    Compute();
  } catch (const c10::Error&) {
    if (!own_kernel || !std::exchange(wide_, false)) throw;
    Compute();  // Some kernels have no float64 form.
  }
  description_ = absl::StrCat(source, wide_ ? " in float64" : " in the call's own dtypes",
                              ", on dense copies");
}

void Reference::Compute() {
  Tensors inputs = Inputs();
  versions_.clear();
  for (const at::Tensor& input : inputs)
    versions_.push_back(input.defined() ? input._version() : 0);
  outputs_ = Invoke(kernel_, recording_.call(), std::move(inputs), {.wide = wide_});
}

bool Reference::Wrote(uint32_t position) const {
  return outputs_.tensors[position]._version() != versions_[position];
}

std::optional<Outputs> Reference::Run(const v1::Call& variant, Tensors inputs) const try {
  return Invoke(kernel_, variant, std::move(inputs), {.wide = wide_});
} catch (const std::exception& error) {
  last_error_ = ValidUtf8(FirstLine(error.what()));
  return std::nullopt;
}

std::optional<Outputs> Reference::RunInOtherWidth() const try {
  return Invoke(kernel_, recording_.call(), recording_.Dense(!wide_), {.wide = !wide_});
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace probe
