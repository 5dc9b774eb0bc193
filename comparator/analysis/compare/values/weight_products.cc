#include "comparator/analysis/compare/values/weight_products.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/operators/operator_name.h"
#include "common/record/dtype.h"
#include "common/record/record_names.h"
#include "comparator/analysis/compare/values/rank_values.h"

namespace probe::compare {

void WeightProducts::NoteWeight(const v1::Tensor& weight) {
  const std::optional<TensorProfile> profile = TensorProfile::Of(weight);
  if (profile && weight.shape_size() > 1)
    weights_[profile->count].emplace_back(weight.name().text(), *profile);
}

std::string WeightProducts::OriginalOf(const v1::Tensor& tensor) const {
  const std::optional<TensorProfile> copy = TensorProfile::Of(tensor);
  const auto sized = copy ? weights_.find(copy->count) : weights_.end();
  if (sized == weights_.end() || !Info(tensor.dtype()).floating()) return "";
  const double roundoff = Info(tensor.dtype()).unit_roundoff();
  const auto near = [&](double a, double b, double size) {
    return std::abs(a - b) <= roundoff * std::abs(size);
  };
  std::string found;
  for (const auto& [name, weight] : sized->second) {
    // The roundings in a sum have random signs.
    if (weight.dtype == copy->dtype || !near(weight.min, copy->min, weight.min) ||
        !near(weight.max, copy->max, weight.max) ||
        !near(weight.squares, copy->squares, weight.squares) ||
        !near(weight.sum, copy->sum, 3 * std::sqrt(weight.squares))) {
      continue;
    }
    if (!found.empty()) return "";
    found = name;
  }
  return found;
}

std::optional<WeightProduct> WeightProducts::Recognise(const v1::Call& call,
                                                       const std::vector<uint32_t>& inputs,
                                                       bool backward) {
  const std::string_view stem = StemOf(call.op().name().text());
  const size_t data = stem == "addmm" ? 1 : 0;
  if (call.phase() == v1::PHASE_RECOMPUTE || data + 1 >= inputs.size() ||
      !IsOneOf(stem, {"mm", "addmm", "convolution"})) {
    return std::nullopt;
  }
  const v1::Tensor& weight = call.tensors(static_cast<int>(inputs[data + 1]));
  // The backward pass multiplies by the transpose of what the forward pass did.
  const bool by_rows = weight.strides_size() == 2 && weight.strides(1) == 1;
  const std::string kind =
      absl::StrCat(stem, backward ? " backward" : "", by_rows ? " by rows" : "");
  if (weight.has_name() && !weight.has_part())
    return WeightProduct{inputs[data], weight.name().text(), true, kind};

  if (!IsOneOf(ModuleClass(call.module()), {"Linear", "Conv1d", "Conv2d", "Conv3d"})) {
    // A compiled graph has no modules, and converts its weights in kernels of its own.
    std::string original = OriginalOf(weight);
    if (original.empty()) return std::nullopt;
    return WeightProduct{inputs[data], std::move(original), true, kind};
  }
  const std::pair used(FingerprintOf(weight), std::string(ModulePath(call.module())));
  if (!backward) unnamed_.insert(used);
  // A layer's other backward product, for its weight's gradient, takes its input in that place.
  if (!unnamed_.contains(used)) return std::nullopt;
  return WeightProduct{inputs[data], used.second, false, kind};
}

}  // namespace probe::compare
