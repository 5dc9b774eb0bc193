#include "msprobe/dump/leaf_reader.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/record/dtype.h"
#include "common/record/elements.h"
#include "common/record/record.h"
#include "msprobe/dump/leaf_writer.h"

namespace probe {
namespace {

bool IsInteger(const Json& json) {
  return json.is_number_unsigned() ? json.get<uint64_t>() <= INT64_MAX : json.is_number_integer();
}

std::optional<double> Statistic(const Json& leaf, std::string_view key) {
  const Json& json = Member(leaf, key);
  if (json.is_number()) return json.get<double>();
  if (json.is_boolean()) return json.get<bool>() ? 1 : 0;
  if (double number = 0; absl::SimpleAtod(TextOf(json), &number)) return number;
  return std::nullopt;
}

void ReadReported(const Json& leaf, v1::Reported& reported) {
  if (const auto value = Statistic(leaf, "Max")) reported.set_max(*value);
  if (const auto value = Statistic(leaf, "Min")) reported.set_min(*value);
  if (const auto value = Statistic(leaf, "Mean")) reported.set_mean(*value);
  if (const auto value = Statistic(leaf, "Norm")) reported.set_norm(*value);
  if (const auto value = Statistic(leaf, "Max_except_inf_nan")) reported.set_finite_max(*value);
  if (const auto value = Statistic(leaf, "Min_except_inf_nan")) reported.set_finite_min(*value);
  if (const Json& count = Member(leaf, "nan_count"); IsInteger(count))
    reported.set_nan_count(count);
  if (const Json& count = Member(leaf, "inf_count"); IsInteger(count)) {
    reported.set_infinity_count(count);
  }
  reported.set_checksum(TextOf(Member(leaf, "md5")));
}

void ReadBare(const Json& json, v1::Value& value) {
  if (IsInteger(json)) {
    value.set_integer(json);
  } else if (json.is_number()) {
    value.set_real(json);
  } else if (json.is_boolean()) {
    value.set_boolean(json);
  } else if (json.is_string()) {
    value.mutable_text()->set_text(TextOf(json));
  }
}

// Whether the leaf is one of those that a v1::Value has a field for.
bool ReadPlain(const Json& leaf, v1::Value& value) {
  if (leaf.size() != 2) return false;
  const std::string_view type = TextOf(Member(leaf, "type"));
  const Json& given = Member(leaf, type == "torch.memory_format" ? "format" : "value");
  const std::string_view text = TextOf(given);
  const auto* format = std::ranges::find(kMemoryFormats, text);
  const auto* layout = std::ranges::find(kLayouts, text);
  const std::optional<v1::DType> dtype = DTypeNamed(absl::StripPrefix(text, "torch."));
  if ((type == "int" && IsInteger(given)) || (type == "bool" && given.is_boolean()) ||
      (type == "str" && given.is_string())) {
    ReadBare(given, value);
  } else if (type == "float" && given.is_number()) {
    value.set_real(given);
  } else if (type == "torch.dtype" && dtype) {
    value.set_dtype(*dtype);
  } else if (type == "torch.device" && given.is_string()) {
    value.mutable_device()->set_text(text);
  } else if (type == "torch.memory_format" && format != kMemoryFormats.end()) {
    value.set_memory_format(format - kMemoryFormats.begin());
  } else if (type == "torch.layout" && layout != kLayouts.end()) {
    value.set_layout(layout - kLayouts.begin());
  }
  return value.kind_case() != v1::Value::KIND_NOT_SET;
}

}  // namespace

void LeafReader::ReadTensor(const Json& leaf, v1::Tensor& tensor) {
  files_.emplace_back(TextOf(Member(leaf, "data_name")));
  const std::string_view type =
      Member(leaf, "dtensor") == true ? kDTensor : TextOf(Member(leaf, "type"));
  if (!type.empty() && type != "torch.Tensor") tensor.mutable_type()->set_text(type);
  const std::string_view dtype = TextOf(Member(leaf, "dtype"));
  if (const std::optional<v1::DType> known = DTypeNamed(absl::StripPrefix(dtype, "torch."))) {
    tensor.set_dtype(*known);
  } else {
    tensor.mutable_other_dtype()->set_text(dtype);
    tensor.mutable_unreadable()->set_text(dtype);
  }
  for (const Json& size : Member(leaf, "shape")) {
    tensor.add_shape(IsInteger(size) ? size.get<int64_t>() : -1);
  }
  const std::vector<int64_t> strides = RowMajorStrides(Layout::Of(tensor).shape);
  tensor.mutable_strides()->Assign(strides.begin(), strides.end());
  if (const absl::Status valid = Layout::Of(tensor).Validate(); !valid.ok()) {
    status_.Update(absl::InvalidArgumentError(absl::StrCat("a tensor has ", valid.message())));
  }
  tensor.set_requires_grad(Member(leaf, "requires_grad") == true);
  ReadReported(leaf, *tensor.mutable_reported());
}

void LeafReader::ReadFields(const Json& object, bool bare, int depth,
                            google::protobuf::RepeatedPtrField<v1::Argument>& fields) {
  if (!object.is_object()) return;
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    v1::Argument& field = *fields.Add();
    field.mutable_name()->set_text(name);
    Read(value, bare, depth, *field.mutable_value());
  }
}

void LeafReader::Read(const Json& json, bool bare, int depth, v1::Value& value) {
  if (!json.is_structured()) return ReadBare(json, value);
  if (Member(json, "dtype").is_string() && Member(json, "shape").is_array()) {
    value.set_tensor(call_.tensors_size());
    return ReadTensor(json, *call_.add_tensors());
  }
  if ((!bare && ReadPlain(json, value)) || depth == kMaxValueDepth) return;
  if (json.is_array()) {
    v1::Value::List& list = *value.mutable_list();
    for (const Json& item : json) Read(item, bare, depth + 1, *list.add_items());
    return;
  }
  // In a dict of the job's own, a string would have been a leaf.
  const bool described =
      !bare && (Member(json, "type").is_string() || Member(json, "class_type").is_string());
  ReadFields(json, bare || described, depth + 1,
             *(described ? value.mutable_described() : value.mutable_dict())->mutable_items());
}

}  // namespace probe
