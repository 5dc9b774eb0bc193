#include "common/record/record.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/record/across_ranks.h"
#include "common/record/content.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "common/record/limits.h"
#include "common/record/monitoring.h"

namespace probe {

absl::Status ValidateTensor(const v1::Tensor& tensor) {
  if (const int count = std::max(tensor.shape_size(), tensor.strides_size());
      count > kMaxDimensions) {
    return OverLimit(count, "dimensions", kMaxDimensions);
  }
  if (tensor.has_unreadable()) {
    return tensor.has_content() ? absl::InvalidArgumentError("content in an unreadable tensor")
                                : absl::OkStatus();
  }
  const int size = Info(tensor.dtype()).size;
  if (size == 0) return absl::InvalidArgumentError("an unknown dtype");
  const Layout layout = Layout::Of(tensor);
  ABSL_RETURN_IF_ERROR(layout.Validate());
  if (tensor.storage_offset() < 0 || tensor.storage_offset() > int64_t{1} << 56) {
    return absl::InvalidArgumentError("a storage offset out of range");
  }
  if (std::max(tensor.margin_below().size(), tensor.margin_above().size()) > kMarginBytes) {
    return absl::InvalidArgumentError("too wide a margin");
  }
  if (!tensor.has_content()) return absl::OkStatus();
  if (tensor.content().size_bytes() > kMaxTensorBytes) {
    return OverLimit(tensor.content().size_bytes(), "bytes", kMaxTensorBytes);
  }
  const uint64_t needed = (tensor.packed() ? layout.ElementCount() : layout.Extent()) * size;
  if (tensor.content().size_bytes() != needed) {
    return absl::InvalidArgumentError(absl::StrCat(
        tensor.content().size_bytes(), " bytes where its shape and strides need ", needed));
  }
  return ValidateContent(tensor.content());
}

namespace {

const v1::Value::Fields& FieldsOf(const v1::Value& value) {
  return value.has_dict()          ? value.dict()
         : value.has_named_tuple() ? value.named_tuple()
                                   : value.described();
}

// What a call's values come to.
struct Census {
  void Add(const v1::Value& value, uint64_t depth = 0) {
    ++values;
    deepest = std::max(deepest, depth);
    if (value.has_tensor()) return AddPosition(value.tensor());
    for (const v1::Value& item : value.list().items()) Add(item, depth + 1);
    for (const v1::Argument& field : FieldsOf(value).items()) Add(field.value(), depth + 1);
  }
  void AddPosition(uint64_t position) { tensors_needed = std::max(tensors_needed, position + 1); }

  uint64_t values = 0;
  uint64_t deepest = 0;
  uint64_t tensors_needed = 0;
};

void ForEachName(google::protobuf::RepeatedPtrField<v1::Argument>& arguments,
                 absl::FunctionRef<void(v1::Name&)> visit);

void ForEachName(v1::Value& value, absl::FunctionRef<void(v1::Name&)> visit) {
  if (value.has_text()) visit(*value.mutable_text());
  if (value.has_device()) visit(*value.mutable_device());
  if (value.has_opaque()) visit(*value.mutable_opaque());
  if (value.has_dict()) ForEachName(*value.mutable_dict()->mutable_items(), visit);
  if (value.has_named_tuple()) ForEachName(*value.mutable_named_tuple()->mutable_items(), visit);
  if (value.has_described()) ForEachName(*value.mutable_described()->mutable_items(), visit);
  if (!value.has_list()) return;
  for (v1::Value& item : *value.mutable_list()->mutable_items()) ForEachName(item, visit);
}

void ForEachName(google::protobuf::RepeatedPtrField<v1::Argument>& arguments,
                 absl::FunctionRef<void(v1::Name&)> visit) {
  for (v1::Argument& argument : arguments) {
    if (argument.has_name()) visit(*argument.mutable_name());
    if (argument.has_value()) ForEachName(*argument.mutable_value(), visit);
  }
}

std::string_view Direction(bool backward) { return backward ? "backward" : "forward"; }

}  // namespace

std::string ProtocolMismatch(uint32_t client, uint32_t server) {
  return absl::StrCat("the client speaks protocol version ", client, " and the server version ",
                      server, "; upgrade probe on the ",
                      client < server ? "client's host" : "server");
}

absl::Status ValidateCall(const v1::Call& call) {
  const auto invalid = [&](const auto&... what) {
    return absl::InvalidArgumentError(absl::StrCat("call ", call.sequence(), " has ", what...));
  };
  if (call.sequence() == 0) return invalid("no sequence number");
  if (!call.op().has_name()) return invalid("no operator");
  if (IsMonitoring(call) || call.has_monitoring()) {
    if (const absl::Status status = ValidateMonitoring(call); !status.ok())
      return invalid(status.message());
  }
  const uint32_t tensors = call.tensors_size();
  for (uint32_t i = 0; i < tensors; ++i) {
    if (const absl::Status status = ValidateTensor(call.tensors(i)); !status.ok()) {
      return invalid("in tensor ", i, " ", status.message());
    }
  }
  Census census;
  for (const auto* arguments : {&call.arguments(), &call.parameters()}) {
    for (const v1::Argument& argument : *arguments) census.Add(argument.value());
  }
  for (const v1::Value& result : call.results()) census.Add(result);
  for (const v1::Part& part : call.parts()) {
    ++census.values;
    for (const auto* values : {&part.arguments(), &part.results()}) {
      for (const v1::Argument& argument : *values) census.Add(argument.value());
    }
  }
  for (const v1::Write& write : call.writes()) {
    census.AddPosition(std::max(write.before(), write.after()));
  }
  if (call.has_alteration()) census.AddPosition(call.alteration().tensor());
  if (census.tensors_needed > tensors) return invalid("a tensor position out of range");
  using Measure = std::tuple<uint64_t, const char*, uint64_t>;
  for (const auto& [found, what, limit] :
       {Measure(census.deepest, "levels of lists, nested too deep", kMaxValueDepth),
        Measure(tensors, "tensors", kMaxCallTensors),
        Measure(census.values + call.writes_size(), "values", kMaxCallValues),
        Measure(call.ByteSizeLong(), "bytes in its record", kMaxCallBytes)}) {
    if (found > limit) return invalid(OverLimit(found, what, limit).message());
  }
  return absl::OkStatus();
}

bool GetsVerdict(const v1::Call& call) { return call.kind() <= v1::Call::KIND_API; }

bool IsCall(const v1::Call& record) {
  return !IsMonitoring(record) && record.kind() != v1::Call::KIND_STATE &&
         !IsJudgedAcrossRanks(record);
}

absl::Status ValidateRunName(std::string_view name) {
  if (name.empty() || name.size() > 256 || Printable(name) != name) {
    return absl::InvalidArgumentError(
        "a run's name must be 1 to 256 bytes of UTF-8 with no control characters");
  }
  return absl::OkStatus();
}

void ForEachName(v1::Call& call, absl::FunctionRef<void(v1::Name&)> visit) {
  if (call.op().has_name()) visit(*call.mutable_op()->mutable_name());
  if (call.api().has_name()) visit(*call.mutable_api()->mutable_name());
  if (call.module().has_name()) visit(*call.mutable_module()->mutable_name());
  if (call.outer().has_name()) visit(*call.mutable_outer()->mutable_name());
  if (call.has_node()) visit(*call.mutable_node());
  if (call.alteration().producer().has_name()) {
    visit(*call.mutable_alteration()->mutable_producer()->mutable_name());
  }
  if (call.collective().has_group()) visit(*call.mutable_collective()->mutable_group());
  if (call.collective().has_ranks()) visit(*call.mutable_collective()->mutable_ranks());
  for (v1::Tensor& tensor : *call.mutable_tensors()) {
    if (tensor.has_device()) visit(*tensor.mutable_device());
    if (tensor.has_unreadable()) visit(*tensor.mutable_unreadable());
    if (tensor.has_type()) visit(*tensor.mutable_type());
    if (tensor.has_other_dtype()) visit(*tensor.mutable_other_dtype());
    if (tensor.has_name()) visit(*tensor.mutable_name());
    if (tensor.has_part()) visit(*tensor.mutable_part());
    if (tensor.has_sharding()) visit(*tensor.mutable_sharding());
  }
  if (call.has_monitoring()) ForEachName(*call.mutable_monitoring(), visit);
  ForEachName(*call.mutable_arguments(), visit);
  ForEachName(*call.mutable_parameters(), visit);
  for (v1::Value& result : *call.mutable_results()) ForEachName(result, visit);
  for (v1::Part& part : *call.mutable_parts()) {
    if (part.has_name()) visit(*part.mutable_name());
    ForEachName(*part.mutable_arguments(), visit);
    ForEachName(*part.mutable_results(), visit);
  }
}

void ForEachName(v1::Frame& frame, absl::FunctionRef<void(v1::Name&)> visit) {
  if (frame.has_file()) visit(*frame.mutable_file());
  if (frame.has_function()) visit(*frame.mutable_function());
  if (frame.has_source()) visit(*frame.mutable_source());
}

void ForEachTensor(const v1::Value& value, absl::FunctionRef<void(uint32_t)> visit) {
  if (value.has_tensor()) visit(value.tensor());
  for (const v1::Value& item : value.list().items()) ForEachTensor(item, visit);
  for (const v1::Argument& field : FieldsOf(value).items()) ForEachTensor(field.value(), visit);
}

const v1::Part* FindPart(const v1::Call& call, v1::Part::Kind kind, bool earlier) {
  const auto found = std::ranges::find_if(call.parts(), [&](const v1::Part& part) {
    return part.kind() == kind && part.earlier() == earlier;
  });
  return found == call.parts().end() ? nullptr : &*found;
}

bool OperatorMatches(std::string_view pattern, std::string_view op) {
  const OperatorName name(op);
  if (pattern.find("::") == std::string_view::npos && !name.space.empty()) {
    op.remove_prefix(name.space.size() + 2);
  }
  if (MatchesPattern(pattern, op)) return true;
  op.remove_suffix(name.overload.empty() ? 0 : name.overload.size() + 1);
  return MatchesPattern(pattern, op);
}

std::string ApiName(const v1::Call& call) {
  if (!call.has_api()) return "";
  return absl::StrCat(call.api().name().text(), ".", call.api().index(), ".",
                      Direction(call.has_node() || call.gradient()));
}

std::string ModuleName(const v1::Call& call) {
  if (!call.has_module()) return "";
  return absl::StrCat("Module.", call.module().name().text(), ".",
                      Direction(call.phase() == v1::PHASE_BACKWARD), ".", call.module().index());
}

std::string_view BareApiName(const v1::Call& call) {
  const std::string_view api = call.api().name().text();
  return api.substr(api.rfind('.') + 1);
}

std::string CallName(const v1::Call& call) {
  const std::string& name = call.op().name().text();
  switch (call.kind()) {
    case v1::Call::KIND_API:
    case v1::Call::KIND_FUNCTION:
      return ApiName(call);
    case v1::Call::KIND_MODULE:
      return absl::StrCat("Module.", name, ".", Direction(call.gradient()), ".", call.op().index());
    case v1::Call::KIND_PARAMETER_GRADIENTS:
      return absl::StrCat("Module.", name, ".parameters_grad");
    case v1::Call::KIND_SAVED:
      return absl::StrCat(name, call.gradient() ? "_grad." : ".", call.op().index(), ".debug");
    default:
      break;
  }
  const std::string_view prefix = IsDTensorCall(call) ? "DTensor." : call.has_api() ? "" : "Aten.";
  return absl::StrCat(call.has_api() ? ApiName(call) + "/" : "", prefix, OperatorName(name).base,
                      ".", call.op().index());
}

std::string UserName(const v1::Tensor& tensor) {
  const std::string &name = tensor.name().text(), &part = tensor.part().text();
  if (name.empty() || part.empty()) return name;
  return absl::StrCat(part == "grad" ? "the gradient" : "the optimizer's " + part, " of ", name);
}

std::string NameOrShape(const v1::Tensor& tensor) {
  const std::string name = UserName(tensor);
  return name.empty() ? DescribeTensor(tensor.dtype(), tensor.shape()) : name;
}

std::string DescribeTensor(v1::DType dtype, std::span<const int64_t> shape) {
  return absl::StrCat(Info(dtype).name, "[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace probe
