#include "msprobe/dump/leaf_writer.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/record/dtype.h"
#include "common/record/reported.h"

namespace probe {
namespace {

// The `type` of the leaf of a plain value; empty for one that is written as null.
std::string_view TypeOf(const v1::Value& value) {
  switch (value.kind_case()) {
    case v1::Value::kInteger:
      return "int";
    case v1::Value::kReal:
      return "float";
    case v1::Value::kBoolean:
      return "bool";
    case v1::Value::kText:
      return "str";
    case v1::Value::kDtype:
      return "torch.dtype";
    case v1::Value::kDevice:
      return "torch.device";
    case v1::Value::kLayout:
      return "torch.layout";
    case v1::Value::kMemoryFormat:
      return "torch.memory_format";
    default:
      return "";
  }
}

void WriteBare(const v1::Value& value, JsonText& out) {
  switch (value.kind_case()) {
    case v1::Value::kInteger:
      return out.Integer(value.integer());
    case v1::Value::kReal:
      return out.Real(value.real());
    case v1::Value::kBoolean:
      return out.Boolean(value.boolean());
    default: {
      const std::optional<std::string> text = PlainText(value);
      return text ? out.String(*text) : out.Null();
    }
  }
}

void WriteStatistic(const v1::Tensor& tensor, bool known, double value, JsonText& out) {
  const DTypeInfo::Kind kind = Info(tensor.dtype()).kind;
  if (!known) return out.Null();
  if (kind == DTypeInfo::Kind::kBool && (value == 0 || value == 1)) return out.Boolean(value == 1);
  const bool whole = std::abs(value) < 0x1p63 && value == std::trunc(value);
  if (kind == DTypeInfo::Kind::kInteger && tensor.shape().empty() && whole) {
    return out.Integer(static_cast<int64_t>(value));
  }
  out.Real(value);
}

}  // namespace

void LeafWriter::WriteTensor(const v1::Tensor& tensor, JsonText& out) {
  const bool numpy = tensor.type().text() == kNumpyArray;
  const bool shard = tensor.type().text() == kDTensor;
  out.Open('{');
  out.Key("type").String(tensor.has_type() && !shard ? tensor.type().text() : "torch.Tensor");
  out.Key("dtype").String(DTypeText(tensor));
  out.Key("shape").Open('[');
  for (const int64_t size : tensor.shape()) out.Integer(size);
  out.Close(']');
  const v1::Reported reported = Report(tensor);
  WriteStatistic(tensor, reported.has_max(), reported.max(), out.Key("Max"));
  WriteStatistic(tensor, reported.has_min(), reported.min(), out.Key("Min"));
  WriteStatistic(tensor, reported.has_mean(), reported.mean(), out.Key("Mean"));
  WriteStatistic(tensor, reported.has_norm(), reported.norm(), out.Key("Norm"));
  if (reported.has_finite_max()) out.Key("Max_except_inf_nan").Real(reported.finite_max());
  if (reported.has_finite_min()) out.Key("Min_except_inf_nan").Real(reported.finite_min());
  if (reported.has_nan_count()) out.Key("nan_count").Integer(reported.nan_count());
  if (reported.has_infinity_count()) out.Key("inf_count").Integer(reported.infinity_count());
  if (!numpy) out.Key("requires_grad").Boolean(tensor.requires_grad());
  if (shard) out.Key("dtensor").Boolean(true);
  if (!reported.checksum().empty()) out.Key("md5").String(reported.checksum());
  if (tensor.has_content() && status_.ok()) {
    const absl::StatusOr<std::string> file = folder_.Write(place_, tensor, chunks_);
    status_ = file.status();
    if (file.ok()) out.Key("data_name").String(*file);
  }
  out.Close('}');
}

void LeafWriter::WriteFields(const v1::Value::Fields& fields, bool bare, JsonText& out) {
  out.Open('{');
  for (const v1::Argument& field : fields.items()) {
    Enter(field.name().text());
    Write(field.value(), bare, out.Key(field.name().text()));
    Leave();
  }
  out.Close('}');
}

void LeafWriter::Write(const v1::Value& value, bool bare, JsonText& out) {
  if (value.has_tensor()) return WriteTensor(call_.tensors(value.tensor()), out);
  if (value.has_dict()) return WriteFields(value.dict(), bare, out);
  if (value.has_named_tuple()) return WriteFields(value.named_tuple(), bare, out);
  if (value.has_described()) return WriteFields(value.described(), /*bare=*/true, out);
  if (value.has_list()) {
    out.Open('[');
    for (int i = 0; i < value.list().items_size(); ++i) {
      Enter(absl::StrCat(i));
      Write(value.list().items(i), bare, out);
      Leave();
    }
    return out.Close(']');
  }
  const std::string_view type = TypeOf(value);
  if (bare || type.empty()) return WriteBare(value, out);
  out.Open('{');
  out.Key("type").String(type);
  WriteBare(value, out.Key(value.has_memory_format() ? "format" : "value"));
  out.Close('}');
}

}  // namespace probe
