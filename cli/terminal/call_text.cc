#include "cli/terminal/call_text.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/terminal/tensor_text.h"
#include "common/base/text.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "common/record/record.h"
#include "common/record/sharding.h"

namespace probe {
namespace {

constexpr int kListedTensors = 4;

std::string Describe(const v1::Tensor& tensor) {
  if (tensor.has_unreadable()) return absl::StrCat("a ", tensor.unreadable().text(), " tensor");
  const Layout layout = Layout::Of(tensor);
  if (tensor.has_reported()) return SummaryText(tensor);  // All that a dump says of it.
  std::string text =
      absl::StrCat(DescribeTensor(tensor.dtype(), layout.shape), " on ", tensor.device().text());
  if (!layout.IsRowMajor())
    absl::StrAppend(&text, ", strides [", absl::StrJoin(layout.strides, ", "), "]");
  if (tensor.storage_offset() != 0) absl::StrAppend(&text, ", offset ", tensor.storage_offset());
  if (const auto sharding = ParseSharding(tensor.sharding().text());
      sharding && tensor.has_type()) {
    absl::StrAppend(&text, ", ", PlacementsText(*sharding));
  }
  if (!tensor.has_statistics()) return text;
  const v1::Statistics& s = tensor.statistics();
  const uint64_t infinite = s.positive_infinity_count() + s.negative_infinity_count();
  if (const uint64_t finite = layout.ElementCount() - s.nan_count() - infinite; finite == 1) {
    absl::StrAppendFormat(&text, ", value %.9g", s.sum());
  } else if (finite > 0) {
    absl::StrAppendFormat(&text, ", min %.4g, max %.4g, mean %.4g, norm %.4g", s.min(), s.max(),
                          s.sum() / static_cast<double>(finite), std::sqrt(s.sum_of_squares()));
  }
  if (s.nan_count() > 0) absl::StrAppend(&text, ", ", WithCommas(s.nan_count()), " NaN");
  if (infinite > 0) absl::StrAppend(&text, ", ", WithCommas(infinite), " infinite");
  return text;
}

std::string Describe(const v1::Call& call, const v1::Value& value);

std::string Describe(const v1::Call& call, const v1::Value::Fields& fields) {
  const auto describe = [&](std::string* out, const v1::Argument& field) {
    absl::StrAppend(out, field.name().text(), ": ", Describe(call, field.value()));
  };
  return absl::StrCat("{", absl::StrJoin(fields.items(), ", ", describe), "}");
}

std::string Describe(const v1::Call& call, const v1::Value& value) {
  switch (value.kind_case()) {
    case v1::Value::kTensor: {
      const v1::Tensor& tensor = call.tensors(value.tensor());
      return absl::StrCat(UserName(tensor), tensor.has_name() ? ", " : "", Describe(tensor));
    }
    case v1::Value::kInteger:
      return absl::StrCat(value.integer());
    case v1::Value::kReal:
      return absl::StrFormat("%.9g", value.real());
    case v1::Value::kBoolean:
      return value.boolean() ? "True" : "False";
    case v1::Value::kComplex:
      return absl::StrFormat("%.9g%+.9gj", value.complex().real(), value.complex().imaginary());
    case v1::Value::kText:
      return absl::StrCat("\"", value.text().text(), "\"");
    case v1::Value::kList:
      return absl::StrCat("[",
                          absl::StrJoin(value.list().items(), ", ",
                                        [&](std::string* out, const v1::Value& item) {
                                          *out += Describe(call, item);
                                        }),
                          "]");
    case v1::Value::kDtype:
      return std::string(Info(value.dtype()).name);
    case v1::Value::kDevice:
      return value.device().text();
    case v1::Value::kLayout:
      return value.layout() == 0 ? "strided" : absl::StrCat("layout ", value.layout());
    case v1::Value::kMemoryFormat: {
      constexpr std::array kFormats = {"contiguous_format", "preserve_format", "channels_last",
                                       "channels_last_3d"};
      return kFormats[static_cast<uint32_t>(value.memory_format()) % kFormats.size()];
    }
    case v1::Value::kOpaque:
      return "a " + value.opaque().text();
    case v1::Value::kDict:
      return Describe(call, value.dict());
    case v1::Value::kNamedTuple:
      return Describe(call, value.named_tuple());
    case v1::Value::kDescribed:
      return Describe(call, value.described());
    case v1::Value::KIND_NOT_SET:
      break;
  }
  return "None";
}

void AddLines(const v1::Call& call, const std::string& name, const v1::Value& value,
              std::vector<std::string>& lines) {
  const auto& items = value.list().items();
  if (std::ranges::none_of(items, &v1::Value::has_tensor)) {
    return lines.push_back(absl::StrCat(name, " = ", Describe(call, value)));
  }
  for (int i = 0; i < std::min(items.size(), kListedTensors); ++i) {
    lines.push_back(absl::StrCat(name, "[", i, "] = ", Describe(call, items[i])));
  }
  if (items.size() > kListedTensors) {
    lines.push_back(absl::StrCat(name, "[", kListedTensors, ":", items.size(), "] ..."));
  }
}

std::string NameOf(const v1::Call& call, int argument) {
  const v1::Name& name = call.arguments(argument).name();
  return name.text().empty() ? absl::StrCat("argument ", argument) : name.text();
}

// Points each tensor of `value` that the call wrote at its state afterwards; false if there is
// none.
bool ToWritten(const v1::Call& call, v1::Value& value) {
  bool any = false;
  if (value.has_list()) {
    for (v1::Value& item : *value.mutable_list()->mutable_items()) any |= ToWritten(call, item);
  }
  const auto write = std::ranges::find(call.writes(), value.tensor(), &v1::Write::before);
  if (!value.has_tensor() || write == call.writes().end()) return any;
  value.set_tensor(write->after());
  return true;
}

}  // namespace

std::vector<std::string> DescribeArguments(const v1::Call& call) {
  std::vector<std::string> lines;
  for (int i = 0; i < call.arguments_size(); ++i)
    AddLines(call, NameOf(call, i), call.arguments(i).value(), lines);
  return lines;
}

std::vector<std::string> DescribeResults(const v1::Call& call) {
  std::vector<std::string> lines;
  for (int i = 0; i < call.results_size(); ++i) {
    const v1::Value& result = call.results(i);
    if (result.has_tensor() &&
        std::ranges::count(call.writes(), result.tensor(), &v1::Write::after) > 0)
      continue;
    AddLines(call, absl::StrCat("output ", i), result, lines);
  }
  for (int i = 0; i < call.arguments_size(); ++i) {
    v1::Value value = call.arguments(i).value();
    if (ToWritten(call, value)) AddLines(call, NameOf(call, i), value, lines);
  }
  return lines;
}

std::vector<std::string> DescribeStack(const google::protobuf::RepeatedPtrField<v1::Frame>& stack) {
  std::vector<std::string> lines;
  for (const v1::Frame& frame : stack) {
    if (frame.library()) continue;
    lines.push_back(
        absl::StrCat(frame.file().text(), ":", frame.line(), " in ", frame.function().text()));
    if (frame.has_source()) lines.push_back("    " + frame.source().text());
  }
  return lines;
}

std::string DescribePrecision(const v1::Precision& p) {
  std::vector<std::string> flags;
  for (const auto& [kind, mode] :
       {std::pair("matmul", p.matmul()), std::pair("convolution", p.convolution()),
        std::pair("rnn", p.rnn())}) {
    if (mode != v1::Precision::FLOAT32_UNSPECIFIED)
      flags.push_back(absl::StrCat(kind, " in ", Word(mode)));
  }
  if (p.float16_reduction()) flags.emplace_back("float16 partial sums");
  if (p.bfloat16_reduction()) flags.emplace_back("bfloat16 partial sums");
  if (p.float16_accumulation()) flags.emplace_back("float16 accumulation");
  if (p.autocast() != v1::DTYPE_UNSPECIFIED)
    flags.push_back(absl::StrCat("autocast to ", Info(p.autocast()).name));
  if (p.deterministic()) flags.emplace_back("deterministic algorithms");
  return flags.empty() ? "full" : absl::StrJoin(flags, ", ");
}

}  // namespace probe
