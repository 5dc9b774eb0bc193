#include "common/view/print.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "common/base/csv_file.h"
#include "common/base/text.h"
#include "google/protobuf/util/json_util.h"
#include "nlohmann/json.hpp"
#include "probe/view/options.pb.h"

namespace probe {
namespace {

using google::protobuf::Message;
using Field = google::protobuf::FieldDescriptor;

// One value of a message: a whole field, or with `index` one item of a repeated field.
struct Slot {
  const Message& message;
  const Field& field;
  int index = -1;

  template <typename Whole, typename Item>
  decltype(auto) Read(Whole whole, Item item) const {
    const google::protobuf::Reflection& fields = *message.GetReflection();
    return index < 0 ? (fields.*whole)(message, &field) : (fields.*item)(message, &field, index);
  }

  const Message& Inner() const {
    const google::protobuf::Reflection& fields = *message.GetReflection();
    return index < 0 ? fields.GetMessage(message, &field)
                     : fields.GetRepeatedMessage(message, &field, index);
  }
};

// A value that is no list and no message, ready to be printed.
struct Scalar {
  enum class Kind { kNull, kLiteral, kText, kNonFinite };

  Kind kind = Kind::kNull;
  std::string text;
};

std::string Dump(const nlohmann::ordered_json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

Scalar RealOf(double number, view::NonFinite spelling) {
  if (spelling == view::NON_FINITE_HUGE) number = std::fmin(number, 1e308);
  if (std::isfinite(number)) return {Scalar::Kind::kLiteral, Dump(number)};
  const bool in_full = spelling == view::NON_FINITE_LONG;
  if (std::isnan(number)) return {Scalar::Kind::kNonFinite, in_full ? "NaN" : "nan"};
  return {Scalar::Kind::kNonFinite,
          absl::StrCat(number < 0 ? "-" : "", in_full ? "Infinity" : "inf")};
}

// A field has a oneof of its own if it was declared `optional`.
bool IsOptional(const Field& field) { return field.containing_oneof() != nullptr; }

bool IsUnset(const Slot& slot) {
  return IsOptional(slot.field) &&
         !slot.message.GetReflection()->HasField(slot.message, &slot.field);
}

Scalar ScalarOf(const Slot& slot) {
  using R = google::protobuf::Reflection;
  const auto literal = [](const auto& value) {
    return Scalar{Scalar::Kind::kLiteral, absl::StrCat(value)};
  };
  const auto text = [&](std::string value) {
    return value.empty() && IsOptional(slot.field) ? Scalar()
                                                   : Scalar{Scalar::Kind::kText, std::move(value)};
  };
  if (IsUnset(slot)) return {};
  switch (slot.field.cpp_type()) {
    case Field::CPPTYPE_INT32:
      return literal(slot.Read(&R::GetInt32, &R::GetRepeatedInt32));
    case Field::CPPTYPE_INT64:
      return literal(slot.Read(&R::GetInt64, &R::GetRepeatedInt64));
    case Field::CPPTYPE_UINT32:
      return literal(slot.Read(&R::GetUInt32, &R::GetRepeatedUInt32));
    case Field::CPPTYPE_UINT64:
      return literal(slot.Read(&R::GetUInt64, &R::GetRepeatedUInt64));
    case Field::CPPTYPE_BOOL:
      return literal(slot.Read(&R::GetBool, &R::GetRepeatedBool) ? "true" : "false");
    case Field::CPPTYPE_DOUBLE:
      return RealOf(slot.Read(&R::GetDouble, &R::GetRepeatedDouble),
                    slot.field.options().GetExtension(view::non_finite));
    case Field::CPPTYPE_ENUM:
      return text(
          EnumWord(slot.field.enum_type(), slot.Read(&R::GetEnumValue, &R::GetRepeatedEnumValue)));
    default:
      return text(slot.Read(&R::GetString, &R::GetRepeatedString));
  }
}

// Visits the fields of a view in order, with those of a flattened message in its place.
void ForEachField(const Message& message, absl::FunctionRef<void(const Slot&)> visit) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    const Slot slot{message, *type.field(i)};
    if (slot.field.message_type() != nullptr && slot.field.options().GetExtension(view::flatten)) {
      ForEachField(slot.Inner(), visit);
    } else {
      visit(slot);
    }
  }
}

class JsonWriter {
 public:
  std::string Take() && { return std::move(out_); }

  void WriteMessage(const Message& message) {
    if (message.GetDescriptor()->file()->package() != "probe.view") return WriteForeign(message);
    out_ += '{';
    ForEachField(message, [&](const Slot& slot) {
      WriteKey(slot.field.name());
      slot.field.is_map()        ? WriteMap(slot)
      : slot.field.is_repeated() ? WriteList(slot)
                                 : WriteValue(slot);
    });
    out_ += '}';
  }

 private:
  void WriteForeign(const Message& message) {
    google::protobuf::util::JsonPrintOptions options;
    options.always_print_fields_with_no_presence = true;
    options.preserve_proto_field_names = true;
    options.unquote_int64_if_possible = true;
    std::string json;
    // It fails only for well-known types, of which there are none.
    google::protobuf::util::MessageToJsonString(message, &json, options).IgnoreError();
    const google::protobuf::Descriptor& type = *message.GetDescriptor();
    const auto is_map = [&](int field) { return type.field(field)->is_map(); };
    auto maps = std::views::iota(0, type.field_count()) | std::views::filter(is_map);
    if (maps.empty() && std::ranges::all_of(json, IsPlainAscii)) {
      out_ += json;
      return;
    }
    auto parsed = nlohmann::ordered_json::parse(json);
    // Protobuf gives a map's keys in another order in each process, and nlohmann::json sorts them.
    for (const int field : maps) {
      auto& entries = parsed[std::string(type.field(field)->name())];
      entries = nlohmann::json(entries);
    }
    out_ += Dump(parsed);
  }

  void WriteValue(const Slot& slot) {
    if (slot.field.message_type() != nullptr && !IsUnset(slot)) return WriteMessage(slot.Inner());
    const Scalar scalar = ScalarOf(slot);
    if (scalar.kind == Scalar::Kind::kNull) {
      out_ += "null";
    } else if (scalar.kind == Scalar::Kind::kLiteral) {
      out_ += scalar.text;
    } else {
      WriteText(scalar.text);
    }
  }

  void WriteList(const Slot& list) {
    out_ += '[';
    for (int i = 0; i < SizeOf(list); ++i) {
      if (i > 0) out_ += ',';
      WriteValue({list.message, list.field, i});
    }
    out_ += ']';
  }

  // The keys are sorted, so that equal answers are equal texts.
  void WriteMap(const Slot& map) {
    const google::protobuf::Descriptor& type = *map.field.message_type();
    std::map<std::string, const Message*> entries;
    for (int i = 0; i < SizeOf(map); ++i) {
      const Message& entry = Slot{map.message, map.field, i}.Inner();
      entries[ScalarOf({entry, *type.map_key()}).text] = &entry;
    }
    out_ += '{';
    for (const auto& [key, entry] : entries) {
      WriteKey(key);
      WriteValue({*entry, *type.map_value()});
    }
    out_ += '}';
  }

  void WriteKey(std::string_view key) {
    if (out_.back() != '{') out_ += ',';
    WriteText(key);
    out_ += ':';
  }

  void WriteText(std::string_view text) {
    if (std::ranges::all_of(text,
                            [](char c) { return IsPlainAscii(c) && c != '"' && c != '\\'; })) {
      absl::StrAppend(&out_, "\"", text, "\"");
    } else {
      out_ += Dump(text);
    }
  }

  static bool IsPlainAscii(char c) { return c >= ' ' && c <= '~'; }
  static int SizeOf(const Slot& list) {
    return list.message.GetReflection()->FieldSize(list.message, &list.field);
  }

  std::string out_;
};

}  // namespace

std::string ToJson(const Message& message) {
  JsonWriter writer;
  writer.WriteMessage(message);
  return std::move(writer).Take();
}

std::vector<std::string> CsvHeader(const Message& view) {
  std::vector<std::string> names;
  ForEachField(view, [&](const Slot& slot) { names.emplace_back(slot.field.name()); });
  return names;
}

std::vector<std::string> CsvCells(const Message& view) {
  std::vector<std::string> cells;
  ForEachField(view, [&](const Slot& slot) {
    const Scalar scalar = ScalarOf(slot);
    cells.push_back(scalar.kind == Scalar::Kind::kText ? CsvText(scalar.text) : scalar.text);
  });
  return cells;
}

}  // namespace probe
