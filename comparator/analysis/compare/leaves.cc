#include "comparator/analysis/compare/leaves.h"

#include <zlib.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/record/dtype.h"
#include "common/record/record.h"
#include "common/record/reported.h"
#include "common/record/value_text.h"

namespace probe::compare {
namespace {

using Row = v1::ComparedRow;

const v1::Value& Field(const v1::Value& described, std::string_view key) {
  for (const v1::Argument& field : described.described().items()) {
    if (field.name().text() == key) return field.value();
  }
  return v1::Value::default_instance();
}

// What msprobe shows of an object that it describes, or else the value itself.
const v1::Value& Essence(const v1::Value& value ABSL_ATTRIBUTE_LIFETIME_BOUND) {
  if (!value.has_described()) return value;
  const v1::Value& ranks = Field(value, "group_ranks");
  return ranks.has_list() ? ranks : Field(value, "value");
}

std::string PythonText(const v1::Value& value) {
  switch (value.kind_case()) {
    case v1::Value::kBoolean:
      return value.boolean() ? "True" : "False";
    case v1::Value::kReal:
      return PythonReal(value.real());
    case v1::Value::kList:
      return absl::StrCat(
          "[",
          absl::StrJoin(value.list().items(), ", ",
                        [](std::string* out, const v1::Value& item) { *out += PythonText(item); }),
          "]");
    default:
      return PlainText(value).value_or("None");
  }
}

std::string_view ClassName(const v1::Value& value) {
  return value.has_integer()   ? "int"
         : value.has_real()    ? "float"
         : value.has_boolean() ? "bool"
         : value.has_list()    ? "list"
                               : "str";
}

class Flattener {
 public:
  explicit Flattener(const CallPointer& call) : leaf_{.call = call} {}

  // `key` is the value's name, or else its position.
  void Add(Row::Role role, std::string_view part, int position, std::string_view name,
           const v1::Value& value) {
    leaf_.role = role;
    leaf_.position = position;
    leaf_.name = name;
    leaf_.path = part;
    name.empty() ? Descend(absl::AlphaNum(position).Piece(), value) : Descend(name, value);
  }

  void AddWhole(const v1::Value& value) {
    leaf_.role = Row::ROLE_OUTPUT;
    Visit(value);
  }

  std::vector<Leaf> leaves;

 private:
  void Descend(std::string_view key, const v1::Value& value) {
    const size_t size = leaf_.path.size();
    absl::StrAppend(&leaf_.path, size == 0 ? "" : ".", key);
    Visit(value);
    leaf_.path.resize(size);
  }

  void Visit(const v1::Value& value) {
    if (value.has_list()) {
      for (int i = 0; i < value.list().items_size(); ++i) {
        Descend(absl::AlphaNum(i).Piece(), value.list().items(i));
      }
    } else if (value.has_dict() || value.has_named_tuple()) {
      for (const auto& field : (value.has_dict() ? value.dict() : value.named_tuple()).items()) {
        Descend(field.name().text(), field.value());
      }
    } else if (value.has_described() && !Field(value, "type").has_text()) {
      for (const v1::Argument& field : value.described().items()) {
        if (field.value().has_tensor()) Descend(field.name().text(), field.value());
      }
    } else if (value.has_tensor()) {
      leaves.emplace_back(leaf_).tensor = static_cast<int>(value.tensor());
    } else {
      leaves.emplace_back(leaf_).value = &value;
    }
  }

  Leaf leaf_;
};

void AddOutputs(const v1::Call& call, Flattener& out) {
  const bool is_operator =
      call.kind() == v1::Call::KIND_OPERATOR || call.kind() == v1::Call::KIND_NESTED_OPERATOR;
  if (is_operator && (call.has_collective() || call.results().empty())) {
    v1::Value written;
    for (int i = 0; i < call.writes_size(); ++i) {
      written.set_tensor(call.writes(i).after());
      out.Add(Row::ROLE_OUTPUT, "output", i, "", written);
    }
  } else if (call.results_size() == 1 && call.results(0).has_named_tuple()) {
    for (int i = 0; const v1::Argument& field : call.results(0).named_tuple().items()) {
      out.Add(Row::ROLE_OUTPUT, "output", i++, field.name().text(), field.value());
    }
  } else {
    for (int i = 0; i < call.results_size(); ++i) {
      out.Add(Row::ROLE_OUTPUT, "output", i, "", call.results(i));
    }
  }
}

void NoteWrites(const v1::Call& call, std::vector<Leaf>& leaves) {
  std::vector<int> after(call.tensors_size(), -1);
  std::vector<bool> shown(call.tensors_size());
  for (const Leaf& leaf : leaves) {
    if (leaf.tensor >= 0 && leaf.role == Row::ROLE_OUTPUT) shown[leaf.tensor] = true;
  }
  for (const v1::Write& write : call.writes()) {
    if (!shown[write.after()]) after[write.before()] = static_cast<int>(write.after());
  }
  for (Leaf& leaf : leaves) {
    if (leaf.tensor >= 0 && leaf.role == Row::ROLE_INPUT) leaf.written = after[leaf.tensor];
  }
}

}  // namespace

bool Leaf::IsNone() const {
  return value != nullptr && (value->kind_case() == v1::Value::KIND_NOT_SET ||
                              value->has_opaque() || value->has_complex());
}

std::optional<double> Leaf::Number() const {
  if (value == nullptr) return std::nullopt;
  const v1::Value& essence = Essence(*value);
  if (essence.has_integer()) return static_cast<double>(essence.integer());
  return essence.has_real() ? std::optional(essence.real()) : std::nullopt;
}

std::string Leaf::Text() const { return PythonText(Essence(*value)); }

std::vector<Leaf> LeavesOf(const CallPointer& pointer) {
  const v1::Call& call = *pointer;
  Flattener out(pointer);
  if (call.kind() == v1::Call::KIND_SAVED) {
    if (!call.results().empty()) out.AddWhole(call.results(0));
    return std::move(out.leaves);
  }
  for (int i = 0; const v1::Argument& argument : call.arguments()) {
    const std::string_view name = argument.name().text();
    out.Add(Row::ROLE_INPUT, "input", i++, call.gradient() ? "" : name, argument.value());
  }
  const bool gradients = call.kind() == v1::Call::KIND_PARAMETER_GRADIENTS;
  for (int i = 0; const v1::Argument& parameter : call.parameters()) {
    out.Add(gradients ? Row::ROLE_OUTPUT : Row::ROLE_PARAMETER, gradients ? "" : "parameters", i++,
            parameter.name().text(), parameter.value());
  }
  AddOutputs(call, out);
  if (!call.writes().empty()) NoteWrites(call, out.leaves);
  return std::move(out.leaves);
}

void MergeLeaves(std::vector<Leaf> later, std::vector<Leaf>& known) {
  if (known.empty()) return known.swap(later);
  for (Leaf& leaf : later) {
    const auto same = std::ranges::find(known, leaf.path, &Leaf::path);
    if (same == known.end()) {
      known.push_back(std::move(leaf));
    } else if (!leaf.IsNone()) {
      *same = std::move(leaf);
    }
  }
}

std::string RowName(std::string_view record, const Leaf& leaf) {
  if (leaf.role == Row::ROLE_INPUT && !leaf.name.empty() && leaf.tensor >= 0 &&
      leaf.AsTensor().has_content()) {
    return absl::StrCat(record, ".kwargs", absl::StripPrefix(leaf.path, "input"));
  }
  return absl::StrCat(record, leaf.path.empty() ? "" : ".", leaf.path);
}

std::string ShapeText(const v1::Tensor& tensor) {
  return absl::StrCat("[", absl::StrJoin(tensor.shape(), ", "), "]");
}

void Describe(std::string_view record, const Leaf& leaf, Row::Side& side) {
  side.set_name(RowName(record, leaf));
  if (leaf.tensor >= 0) {
    const v1::Tensor& tensor = leaf.AsTensor();
    side.set_dtype(DTypeText(tensor));
    side.set_shape(ShapeText(tensor));
    *side.mutable_statistics() = Report(tensor);
    side.set_file(tensor.content().dump_file());
    return;
  }
  if (leaf.IsNone()) {
    side.set_dtype("None");
    side.set_shape("None");
    return;
  }
  const std::string text = leaf.Text();
  const std::string& type = Field(*leaf.value, "type").text().text();
  const bool shaped = type == "torch.Size" || type == "slice";
  const bool named = shaped || type == "ellipsis" || type == "torch.ProcessGroup";
  side.set_dtype(named ? type : absl::StrCat("<class '", ClassName(Essence(*leaf.value)), "'>"));
  side.set_shape(!shaped ? "[]" : type == "slice" ? "(3,)" : text);
  v1::Reported& statistics = *side.mutable_statistics();
  statistics.set_checksum(absl::StrFormat(
      "%08x", crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size())));
  if (const std::optional<double> number = leaf.Number()) {
    statistics.set_max(*number);
    statistics.set_min(*number);
    statistics.set_mean(*number);
    statistics.set_norm(*number);
  } else if (!shaped) {
    side.set_text(text);
  }
}

}  // namespace probe::compare
