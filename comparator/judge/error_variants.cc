#include "comparator/judge/error_variants.h"

#include <ATen/ATen.h>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/operators/operator_name.h"
#include "common/record/layout.h"

namespace probe {
namespace {

// Bounds the replays spent on a call with hundreds of operands.
constexpr size_t kMaxSingledOut = 8;

// The operand as a kernel would read it that took it for row-major. Undefined if it is row-major,
// or if that memory was not recorded.
at::Tensor ReadAsRowMajor(const Recording& recording, uint32_t position) {
  const v1::Tensor& record = recording.call().tensors(position);
  const Layout layout = Layout::Of(record);
  if (record.packed() || layout.IsRowMajor() || layout.Extent() < layout.ElementCount()) return {};
  return recording.bytes(position)
      .view(ToScalarType(record.dtype()))
      .slice(0, 0, layout.ElementCount())
      .view(Ints(layout.shape));
}

// Keeps `bits` bits of each float64 number's mantissa.
at::Tensor Shorten(const at::Tensor& numbers, int bits, bool truncate) {
  const int64_t unit = int64_t{1} << (52 - bits);
  at::Tensor words = numbers.contiguous().view(at::kLong);
  if (!truncate) words = words + (unit / 2 - 1) + at::bitwise_and(words, unit).ne(0);
  return at::bitwise_and(words, -unit).view(at::kDouble);
}

std::string DescribeBits(int bits, bool truncate) {
  const char* format = bits == 7    ? "bfloat16"
                       : bits == 10 ? "TF32 or float16"
                       : bits == 23 ? "float32"
                                    : "float8";
  return absl::StrCat(truncate ? "truncated" : "rounded", " to ", bits, " mantissa bits (", format,
                      ")");
}

// Solves for the value of one real argument, by the secant method on the whole output.
std::optional<double> FitArgument(const Evidence& e, v1::Call variant, int index, double value) {
  const Reference& reference = e.examination.reference();
  const auto answer = [&](double x) {
    variant.mutable_arguments(index)->mutable_value()->set_real(x);
    return e.Answer(variant, reference.Inputs());
  };
  double previous = value;
  at::Tensor at_previous = e.expected;
  double current = value == 0 ? 1e-6 : value * 0.999;
  for (int i = 0; i < 12; ++i) {
    const at::Tensor at_current = answer(current);
    if (!at_current.defined()) return std::nullopt;
    if (i > 1 && e.Explains(at_current) &&
        std::abs(current - previous) <= 1e-3 * std::abs(current)) {
      return current;
    }
    const at::Tensor slope =
        ((at_current - at_previous) / (current - previous)).nan_to_num_(0, 0, 0);
    const double step =
        ((e.actual - at_current) * slope).nan_to_num_(0, 0, 0).sum().item<double>() /
        slope.square().sum().item<double>();
    if (!std::isfinite(step) || step == 0) {
      return e.Explains(at_current) ? std::optional(current) : std::nullopt;
    }
    previous = std::exchange(current, current + step);
    at_previous = at_current;
  }
  return std::nullopt;
}

// Other values that a kernel might have used for an argument, with their names.
std::vector<std::pair<v1::Value, std::string>> Alternatives(const v1::Argument& argument) {
  const v1::Value& value = argument.value();
  const std::string& name = argument.name().text();
  std::vector<std::pair<v1::Value, std::string>> others;
  const auto add = [&](std::string text) -> v1::Value& {
    return others.emplace_back(v1::Value(), std::move(text)).first;
  };
  if (value.has_boolean()) add(value.boolean() ? "False" : "True").set_boolean(!value.boolean());
  if (name == "approximate") {
    const std::string other = value.text().text() == "tanh" ? "none" : "tanh";
    add("\"" + other + "\"").mutable_text()->set_text(other);
  }
  if (value.has_tensor() && IsOneOf(name, {"bias", "weight", "attn_mask", "attn_bias"}))
    add("None");
  if (value.has_real() ||
      (value.has_integer() && IsOneOf(name, {"alpha", "beta", "value", "correction"}))) {
    for (const int number : {0, 1}) {
      value.has_real() ? add(absl::StrCat(number)).set_real(number)
                       : add(absl::StrCat(number)).set_integer(number);
    }
  }
  if (name == "correction" && value.kind_case() == v1::Value::KIND_NOT_SET) add("0").set_integer(0);
  return others;
}

}  // namespace

MaybeDiagnosis FindIgnoredStrides(const Evidence& e) {
  const Recording& recording = e.examination.recording();
  const v1::Call& call = recording.call();
  std::vector<uint32_t> strided;
  for (const uint32_t position : recording.operands()) {
    if (ReadAsRowMajor(recording, position).defined()) strided.push_back(position);
  }
  const auto misread = [&](c10::ArrayRef<uint32_t> positions) {
    Tensors inputs = e.examination.reference().Inputs();
    for (const uint32_t position : positions)
      inputs[position].copy_(ReadAsRowMajor(recording, position));
    return e.Answer(call, std::move(inputs));
  };
  for (size_t i = 0; i < std::min(strided.size(), kMaxSingledOut); ++i) {
    if (!e.Explains(misread(strided[i]))) continue;
    return Diagnosis{v1::CAUSE_STRIDES_IGNORED,
                     absl::StrCat("the result is that of reading ",
                                  OperandName(call, strided[i], 0), " as if it were contiguous")};
  }
  const at::Tensor all_misread = strided.empty() ? at::Tensor() : misread(strided);
  if (e.Explains(all_misread)) {
    return Diagnosis{v1::CAUSE_STRIDES_IGNORED,
                     "the result is that of reading every input as if it were contiguous"};
  }
  const v1::Value& recorded = e.examination.slots()[e.output.slot].recorded;
  if (!recorded.has_tensor() || e.output.actual.is_complex()) return std::nullopt;
  const Layout layout = Layout::Of(call.tensors(recorded.tensor()));
  for (const at::Tensor& values : {e.expected, all_misread}) {
    if (!values.defined() || !layout.IsDense() || layout.IsRowMajor()) continue;
    if (!e.Explains(values.as_strided(Ints(layout.shape), Ints(layout.strides)))) continue;
    return Diagnosis{v1::CAUSE_STRIDES_IGNORED, "the output was written as if it were contiguous"};
  }
  return std::nullopt;
}

MaybeDiagnosis FindNarrowOperands(const Evidence& e) {
  if (!IsFloating(e.output.actual)) return std::nullopt;
  const Reference& reference = e.examination.reference();
  const int own_bits = Info(e.output.check.dtype()).mantissa_bits;
  // Whole steps of rounding are forgiven in a narrow type, so truncation must show bit for bit.
  if (own_bits <= 10 && e.actual.eq(Shorten(e.expected, own_bits, true)).sum().item<double>() >
                            0.98 * static_cast<double>(e.actual.numel())) {
    return Diagnosis{v1::CAUSE_REDUCED_PRECISION, "the results were truncated, not rounded"};
  }
  for (const int bits : {23, 10, 7, 3}) {
    for (const bool truncate : {false, true}) {
      if (bits >= own_bits) continue;
      // Rounding a result that is itself slightly off now and then lands one step away.
      const auto gives = [&](const at::Tensor& values) {
        return values.defined() &&
               e.actual.eq(Shorten(values, bits, truncate)).sum().item<double>() >
                   0.9 * static_cast<double>(e.actual.numel()) &&
               (e.actual - values).abs().max().item<double>() <=
                   std::ldexp(values.abs().max().item<double>(), 1 - bits) &&
               (e.actual == Shorten(e.actual, bits, true)).all().item<bool>();
      };
      if (gives(e.expected)) {
        return Diagnosis{v1::CAUSE_REDUCED_PRECISION,
                         "the results were " + DescribeBits(bits, truncate)};
      }
      Tensors inputs = reference.Inputs();
      for (const at::Tensor& input : inputs) {
        if (!input.defined() || !input.is_floating_point() ||
            input.unsafeGetTensorImpl()->is_wrapped_number()) {
          continue;
        }
        input.copy_(Shorten(Numbers(input), bits, truncate));
      }
      const at::Tensor answer = e.Answer(reference.recording().call(), std::move(inputs));
      if (!e.Explains(answer) && !gives(answer)) continue;
      return Diagnosis{v1::CAUSE_REDUCED_PRECISION,
                       "the result is that of inputs " + DescribeBits(bits, truncate)};
    }
  }
  return std::nullopt;
}

MaybeDiagnosis FindWrongArgument(const Evidence& e) {
  const Reference& reference = e.examination.reference();
  const v1::Call& call = reference.recording().call();
  const auto found = [&](int index, const std::string& value) {
    const v1::Argument& argument = call.arguments(index);
    return Diagnosis{v1::CAUSE_WRONG_ARGUMENT,
                     absl::StrCat("the result is right for ",
                                  argument.has_name() ? argument.name().text()
                                                      : absl::StrCat("argument ", index),
                                  "=", value)};
  };
  for (int i = 0; i < call.arguments_size(); ++i) {
    for (const auto& [value, text] : Alternatives(call.arguments(i))) {
      v1::Call variant = call;
      *variant.mutable_arguments(i)->mutable_value() = value;
      if (e.Explains(variant, reference.Inputs())) return found(i, text);
    }
  }
  // With a handful of numbers, some value of any argument fits.
  for (int i = 0; i < call.arguments_size() && e.actual.numel() > 3; ++i) {
    if (!call.arguments(i).value().has_real()) continue;
    const std::optional<double> value = FitArgument(e, call, i, call.arguments(i).value().real());
    if (value) return found(i, Brief(*value));
  }
  return std::nullopt;
}

}  // namespace probe
