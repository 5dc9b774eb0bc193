#include "comparator/judge/program/cuts.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "common/operators/value_roles.h"
#include "common/record/layout.h"
#include "common/record/record.h"

namespace probe {
namespace {

// The distance between two tensors is the norm of their difference over the greater of their norms.
// Up to this they are taken for the same value, and the difference for an error to be judged.
constexpr double kNear = 0.05;
// Nothing can be nearer in any way that matters.
constexpr double kSame = 1e-5;
constexpr int64_t kSampleSize = 512;

// The same elements of any tensor of one shape. Those that are not finite count as 0.
std::vector<double> SampleOf(const at::Tensor& tensor) {
  constexpr int64_t kPrime = 2'147'483'647;
  constexpr double kHuge = 1e30;  // A mask's numbers must not overflow when they are squared.
  const at::Tensor plain = tensor.resolve_conj().resolve_neg();
  const v1::DType dtype = DTypeOf(plain);
  const c10::IntArrayRef sizes = plain.sizes(), strides = plain.strides();
  const int64_t count = plain.numel(), taken = std::min(count, kSampleSize),
                size = Info(dtype).size;
  const auto* memory = static_cast<const char*>(plain.const_data_ptr());
  std::string elements(taken * size, '\0');
  for (int64_t i = 0; i < taken; ++i) {
    int64_t index = i * kPrime % count, offset = 0;
    for (size_t d = sizes.size(); d-- > 0; index /= sizes[d])
      offset += index % sizes[d] * strides[d];
    std::memcpy(&elements[i * size], memory + offset * size, size);
  }
  std::vector<double> sample(taken * Info(dtype).parts());
  Decode(dtype, elements.data(), taken, sample.data());
  for (double& x : sample) x = std::isfinite(x) ? std::clamp(x, -kHuge, kHuge) : 0;
  return sample;
}

std::optional<double> NumberOf(const v1::Value& value) {
  if (value.has_integer()) return static_cast<double>(value.integer());
  if (value.has_boolean()) return value.boolean() ? 1 : 0;
  return value.has_real() ? std::optional(value.real()) : std::nullopt;
}

// An `out` form has these from the tensor that it is given.
bool OnlyPlacesResult(std::string_view argument) {
  return IsOneOf(argument, {"dtype", "layout", "device", "pin_memory", "memory_format"});
}

const v1::Value& ArgumentOf(const google::protobuf::RepeatedPtrField<v1::Argument>& arguments,
                            std::string_view name) {
  const auto found = std::ranges::find(
      arguments, name, [](const v1::Argument& a) -> std::string_view { return a.name().text(); });
  return found == arguments.end() ? v1::Value::default_instance() : found->value();
}

// Whether a compiler may make such a call of its own, as it takes another operator apart.
bool IsSmallStep(const std::string& op) {
  return op.starts_with("aten::") && !OperatorHasTag(op, at::Tag::nondeterministic_seeded) &&
         (OperatorHasTag(op, at::Tag::pointwise) || HasFact(op, Fact::kPlainSum) ||
          ValueRoleOf(op) != ValueRole::kComputes);
}

// The call without its bias, which is returned. Inductor adds that in a generated kernel on a GPU.
std::optional<uint32_t> RemoveBias(v1::Call& call) {
  const std::string& op = call.op().name().text();
  auto& arguments = *call.mutable_arguments();
  if (op == "aten::convolution" && arguments.size() > 2 && arguments[2].value().has_tensor()) {
    const uint32_t bias = arguments[2].value().tensor();
    arguments[2].clear_value();
    return bias;
  }
  if (op != "aten::addmm" || arguments.size() != 5 || !arguments[0].value().has_tensor() ||
      NumberOf(arguments[3].value()) != 1 || NumberOf(arguments[4].value()) != 1) {
    return std::nullopt;
  }
  const uint32_t bias = arguments[0].value().tensor();
  arguments.DeleteSubrange(3, 2);
  arguments.DeleteSubrange(0, 1);
  arguments[0].mutable_name()->set_text("self");
  call.mutable_op()->mutable_name()->set_text("aten::mm");
  return bias;
}

}  // namespace

std::string OperatorInAnyForm(std::string_view op) {
  const OperatorName name(op);
  return absl::StrCat(name.space, "::", StemOf(name.base), name.for_each() ? "[]" : "");
}

Cuts::Cuts(const Recording& recording, const v1::Part& of) : recording_(recording) {
  // Another back end may run every step as a call. Many of those are near a node that they are not.
  const bool fuses = FindPart(recording.call(), v1::Part::KIND_INDUCTOR_GRAPH) != nullptr;
  absl::flat_hash_map<std::string, int> own_calls;
  for (const v1::Part& part : recording.call().parts()) {
    const bool own = part.earlier() == of.earlier();
    if (part.kind() != v1::Part::KIND_OPERATOR ||
        !(own || (part.earlier() && of.kind() == v1::Part::KIND_DYNAMO_GRAPH)))
      continue;
    if (!fuses && IsSmallStep(part.name().text())) continue;
    const std::string op = OperatorInAnyForm(part.name().text());
    by_operator_[op].push_back({&part, own ? own_calls[op]++ : 0});
  }
}

bool Cuts::Pair(const v1::Value& ours, const v1::Value& theirs, const BoundNode& node,
                Cut& cut) const {
  if (ours.has_list() && theirs.has_list()) {
    return std::ranges::equal(
        ours.list().items(), theirs.list().items(),
        [&](const v1::Value& a, const v1::Value& b) { return Pair(a, b, node, cut); });
  }
  if (ours.has_tensor() && theirs.has_tensor()) {
    const at::Tensor& value = node.tensors[ours.tensor()];
    const v1::Tensor& record = recording_.call().tensors(static_cast<int>(theirs.tensor()));
    cut.operands.push_back({ours.tensor(), theirs.tensor(), static_cast<int>(cut.operands.size())});
    return !value.defined() ||
           (value.sizes() == Ints(Layout::Of(record).shape) &&
            node.call.tensors(static_cast<int>(ours.tensor())).dtype() == record.dtype());
  }
  if (NumberOf(ours)) return NumberOf(ours) == NumberOf(theirs);
  if (ours.has_text()) return ours.text().text() == theirs.text().text();
  if (ours.has_dtype()) return ours.dtype() == theirs.dtype();
  return ours.has_device() || (IsNone(ours) && (IsNone(theirs) || theirs.has_opaque()));
}

// Until Find returns it, an operand's `value` is its position in the node's tensors.
std::optional<Cut> Cuts::Align(const BoundNode& node, const v1::Call& as,
                               const v1::Part& call) const {
  Cut cut{.call = &call};
  const ValueRole role = ValueRoleOf(call.name().text());
  for (int i = 0; i < call.arguments_size(); ++i) {
    const std::string& name = call.arguments(i).name().text();
    const v1::Value &theirs = call.arguments(i).value(), &ours = ArgumentOf(as.arguments(), name);
    if (OnlyPlacesResult(name) && (name != "dtype" || IsNone(ours) || IsNone(theirs))) continue;
    const size_t first = cut.operands.size();
    if (!Pair(ours, theirs, node, cut)) return std::nullopt;
    for (size_t j = first; j < cut.operands.size(); ++j) {
      if (ReadsArgument(role, i, name)) cut.operands[j].name = name;
    }
  }
  std::erase_if(cut.operands, [](const Cut::Operand& operand) { return operand.name.empty(); });
  for (const v1::Argument& argument : as.arguments()) {
    const std::string& name = argument.name().text();
    if (IsNone(ArgumentOf(call.arguments(), name)) && !IsNone(argument.value()) &&
        !OnlyPlacesResult(name) && name != "out") {
      return std::nullopt;
    }
  }
  return cut;
}

double Cuts::Distance(const at::Tensor& value, uint32_t position) {
  const auto [known, added] = samples_.try_emplace(position);
  if (added) known->second = SampleOf(recording_.Take(position));
  const std::vector<double>& theirs = known->second;
  const std::vector<double> ours = SampleOf(value);
  double of_ours = 0, of_theirs = 0, of_difference = 0;
  for (size_t i = 0; i < std::min(ours.size(), theirs.size()); ++i) {
    of_ours += ours[i] * ours[i];
    of_theirs += theirs[i] * theirs[i];
    of_difference += (ours[i] - theirs[i]) * (ours[i] - theirs[i]);
  }
  if (const double size = std::max(of_ours, of_theirs); size > 0) {
    return std::sqrt(of_difference / size);
  }
  // The sample of a sparse tensor may miss all that it holds.
  const v1::Tensor& record = recording_.call().tensors(static_cast<int>(position));
  const double their_norm = std::sqrt(record.statistics().sum_of_squares());
  const double our_norm = Numbers(value).nan_to_num(0, 0, 0).norm().item<double>();
  return our_norm == their_norm ? 0
                                : std::abs(our_norm - their_norm) / std::max(our_norm, their_norm);
}

std::optional<Cut> Cuts::FindAmong(const BoundNode& node, const v1::Call& as, bool loosely) {
  const auto calls = by_operator_.find(OperatorInAnyForm(as.op().name().text()));
  if (calls == by_operator_.end()) return std::nullopt;
  const bool random = IsRandom(as);
  std::optional<Cut> best;
  Candidate* chosen = nullptr;
  double least = INFINITY, farthest_of_best = 0;
  // A compiler merges equal calls, so a call that has been used may be right again.
  for (const bool used : {false, true}) {
    for (Candidate& candidate : calls->second) {
      if (candidate.used != used || least <= kSame || (used && random)) continue;
      std::optional<Cut> cut = Align(node, as, *candidate.call);
      if (!cut) continue;
      double sum = 0, farthest = 0;
      for (const Cut::Operand& operand : cut->operands) {
        const at::Tensor& value = node.tensors[operand.value];
        if (!value.defined() || sum >= least) continue;
        const double distance = Distance(value, operand.position);
        sum += distance;
        farthest = std::max(farthest, distance);
      }
      if (sum >= least || (used && farthest > kNear)) continue;
      least = sum;
      farthest_of_best = farthest;
      best = std::move(cut);
      chosen = &candidate;
    }
  }
  if (!best) return std::nullopt;
  if (farthest_of_best > kNear && !loosely) {
    passed_over_ = true;
    return std::nullopt;
  }
  chosen->used = true;
  best->ordinal = chosen->ordinal;
  for (Cut::Operand& operand : best->operands) operand.value = node.values[operand.value];
  return best;
}

std::optional<Cut> Cuts::Find(const BoundNode& node, bool loosely) {
  if (by_operator_.empty()) return std::nullopt;
  if (std::optional<Cut> cut = FindAmong(node, node.call, loosely)) return cut;
  if (!IsOneOf(node.call.op().name().text(), {"aten::addmm", "aten::convolution"})) {
    return std::nullopt;
  }
  v1::Call unbiased = node.call;
  const std::optional<uint32_t> bias = RemoveBias(unbiased);
  std::optional<Cut> cut = bias ? FindAmong(node, unbiased, loosely) : std::nullopt;
  if (cut) cut->bias = node.values[*bias];
  return cut;
}

}  // namespace probe
