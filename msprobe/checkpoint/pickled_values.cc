#include "msprobe/checkpoint/pickled_values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/record/elements.h"
#include "common/record/layout.h"
#include "msprobe/checkpoint/chunks.h"
#include "msprobe/dump/tensor_file_reader.h"

namespace probe {
namespace {

using ObjectKind = PickleObject::Kind;

constexpr size_t kMostDepth = 64;
// Objects that are shared count at each use.
constexpr int64_t kMostVisits = 4'000'000;
constexpr size_t kLongestText = 300;

// Before protocol 3, bytes are pickled as a call that encodes text as Latin-1.
std::optional<std::string> BytesIn(const PickleObject& object) {
  if (object.kind == ObjectKind::kBytes) return object.text;
  if (object.kind != ObjectKind::kCall) return std::nullopt;
  if (object.text == "__builtin__.bytes" && object.items.empty()) return "";
  if (object.text != "_codecs.encode" || object.items.empty()) return std::nullopt;
  const std::string& utf8 = object.items[0]->text;
  std::string bytes;
  for (size_t i = 0; i < utf8.size(); ++i) {
    const bool two = (utf8[i] & 0x80) != 0;
    bytes += two ? static_cast<char>(((utf8[i] & 3) << 6) | (utf8[i + 1] & 0x3f)) : utf8[i];
    if (two) ++i;
  }
  return bytes;
}

// Makes `value` the tensor that a NumPy array of numbers is. Returns false for any other object.
bool TakeNumpyArray(const PickleObject& object, SavedValue& value) {
  // The state is a version, the shape, the dtype, whether the order is Fortran's, and the bytes.
  // Protocol 5 has a call in its place, on the bytes, the dtype, the shape and the order's letter.
  const bool stated = object.text.ends_with("multiarray._reconstruct") && object.state != nullptr &&
                      object.state->items.size() == 5;
  if (!stated && !(object.text.ends_with("numeric._frombuffer") && object.items.size() == 4))
    return false;
  const std::vector<const PickleObject*>& parts = stated ? object.state->items : object.items;
  const PickleObject& type = *parts[stated ? 2 : 1];
  if (type.items.empty() || type.state == nullptr || type.state->items.size() < 2) return false;
  const std::optional<v1::DType> dtype =
      NumpyDType(type.state->items[1]->text + type.items[0]->text);
  std::optional<std::vector<int64_t>> shape = IntegersIn(parts[stated ? 1 : 2]);
  std::optional<std::string> bytes = BytesIn(*parts[stated ? 4 : 0]);
  if (!dtype || !shape || !bytes) return false;
  const bool fortran = stated ? parts[3]->integer != 0 : parts[3]->text == "F";
  if (fortran) std::ranges::reverse(*shape);
  v1::Tensor tensor = RowMajorTensor(*dtype, *shape);
  if (fortran) {
    std::ranges::reverse(*tensor.mutable_shape());
    std::ranges::reverse(*tensor.mutable_strides());
  }
  if (!MemoryWithin(*bytes, 0, tensor).ok()) return false;
  value.kind = SavedValue::Kind::kTensor;
  value.dtype = *dtype;
  value.shape.assign(tensor.shape().begin(), tensor.shape().end());
  const ElementReader read = [tensor, held = std::make_shared<std::string>(*std::move(bytes))](
                                 int64_t first, int64_t count, char* out) {
    CopyElements(tensor, held->data(), first, count, out);
    return absl::OkStatus();
  };
  value.open = [read] { return ElementReader(read); };
  return true;
}

// What kind of tensor a call makes that is not a dense one. Empty if it makes no tensor.
std::string OtherTensorKind(const PickleObject& object) {
  const bool parameter =
      absl::StrContains(object.text, "_rebuild_parameter") && !object.items.empty();
  const PickleObject& call = parameter ? *object.items[0] : object;
  const bool subclass = call.text.ends_with("_rebuild_from_type_v2") && call.items.size() > 1;
  const std::string& maker = subclass ? call.items[1]->text : call.text;
  if (!subclass && !absl::StrContains(maker, "._rebuild_") && !maker.ends_with(".ShardedTensor")) {
    return "";
  }
  return absl::StrCat("a tensor that ", Printable(ValidUtf8(maker.substr(0, kLongestText))),
                      " makes");
}

class PickleWalk {
 public:
  PickleWalk(std::vector<std::string> path, TensorBinder bind, Checkpoint& checkpoint)
      : path_(std::move(path)), bind_(bind), checkpoint_(checkpoint) {}

  absl::Status Visit(const PickleObject& object) {
    return Within(object, [&] {
      if (object.kind == ObjectKind::kDict) return VisitEntries(object);
      if (object.kind == ObjectKind::kSequence) return VisitItems(object);
      if (object.kind == ObjectKind::kCall && !BytesIn(object)) return VisitCall(object);
      const bool number = object.kind == ObjectKind::kInteger || object.kind == ObjectKind::kReal;
      checkpoint_.push_back({.path = path_,
                             .kind = number ? SavedValue::Kind::kNumber : SavedValue::Kind::kText,
                             .text = PickledText(object),
                             .number = object.real + static_cast<double>(object.integer)});
      return absl::OkStatus();
    });
  }

 private:
  // Runs `visit`, unless the walk is inside that object already.
  absl::Status Within(const PickleObject& object, absl::FunctionRef<absl::Status()> visit) {
    if (++visits_ > kMostVisits || open_.size() == kMostDepth) {
      return absl::InvalidArgumentError("it holds too many values, or nests them too deeply");
    }
    if (std::ranges::count(open_, &object) > 0) return absl::OkStatus();
    open_.push_back(&object);
    const absl::Status status = visit();
    open_.pop_back();
    return status;
  }

  absl::Status VisitUnder(std::string key, const PickleObject& object) {
    path_.push_back(std::move(key));
    const absl::Status status = Visit(object);
    path_.pop_back();
    return status;
  }

  absl::Status VisitEntries(const PickleObject& dict) {
    const std::vector<const PickleObject*>& entries = dict.Entries();
    for (size_t i = 0; i < entries.size(); i += 2) {
      ABSL_RETURN_IF_ERROR(VisitUnder(PickledText(*entries[i]), *entries[i + 1]));
    }
    return absl::OkStatus();
  }

  absl::Status VisitItems(const PickleObject& object) {
    for (size_t i = 0; i < object.items.size(); ++i) {
      ABSL_RETURN_IF_ERROR(VisitUnder(absl::StrCat(i), *object.items[i]));
    }
    return absl::OkStatus();
  }

  absl::Status VisitCall(const PickleObject& call) {
    SavedValue value{.path = path_};
    ABSL_ASSIGN_OR_RETURN(const std::optional<PickledTensor> pickled, TensorIn(call));
    if (pickled) {
      value.kind = SavedValue::Kind::kTensor;
      value.dtype = pickled->tensor.dtype();
      value.shape.assign(pickled->tensor.shape().begin(), pickled->tensor.shape().end());
      ABSL_RETURN_IF_ERROR(bind_(*pickled, value));
    } else if (value.text = OtherTensorKind(call); !value.text.empty()) {
      value.kind = SavedValue::Kind::kUnreadable;
    } else if (!TakeNumpyArray(call, value)) {
      return VisitObject(call);
    }
    checkpoint_.push_back(std::move(value));
    return absl::OkStatus();
  }

  absl::Status VisitObject(const PickleObject& object) {
    // The attributes of a subclass of dict, such as a state_dict's `_metadata`, are not its values.
    if (object.contents != nullptr) return Visit(*object.contents);
    if (object.text == "collections.OrderedDict") return VisitItems(object);
    if (object.Find("_modules") != nullptr) return VisitModule(object, "");
    return object.state != nullptr ? Visit(*object.state) : VisitItems(object);
  }

  absl::Status VisitModule(const PickleObject& module, const std::string& prefix) {
    for (const std::string_view part : {"_parameters", "_buffers", "_modules"}) {
      const PickleObject* dict = module.Find(part);
      for (size_t i = 0; dict != nullptr && i < dict->Entries().size(); i += 2) {
        const std::string name = PickledText(*dict->Entries()[i]);
        const PickleObject& member = *dict->Entries()[i + 1];
        if (member.kind != ObjectKind::kCall || IsNotPersistent(module, name)) continue;
        ABSL_RETURN_IF_ERROR(part != "_modules" ? VisitUnder(prefix + name, member)
                                                : Within(member, [&] {
                                                    return VisitModule(member, prefix + name + ".");
                                                  }));
      }
    }
    return absl::OkStatus();
  }

  static bool IsNotPersistent(const PickleObject& module, std::string_view buffer) {
    const PickleObject* set = module.Find("_non_persistent_buffers_set");
    if (set == nullptr) return false;
    // Before protocol 4, a set is pickled as a call on a list.
    if (set->kind == ObjectKind::kCall && !set->items.empty()) set = set->items[0];
    return std::ranges::count(set->items, buffer, &PickleObject::text) > 0;
  }

  std::vector<std::string> path_;
  const TensorBinder bind_;
  Checkpoint& checkpoint_;
  std::vector<const PickleObject*> open_;
  int64_t visits_ = 0;
};

// Texts that differ only in what is cut off still differ.
std::string Shortened(std::string_view text) {
  if (text.size() <= kLongestText) return ValidUtf8(text);
  return absl::StrFormat("%s...%08x", ValidUtf8(text.substr(0, kLongestText)),
                         static_cast<uint32_t>(std::hash<std::string_view>()(text)));
}

std::string ScalarText(const PickleObject& object) {
  switch (object.kind) {
    case ObjectKind::kNone:
      return "None";
    case ObjectKind::kInteger:
      return absl::StrCat(object.integer);
    case ObjectKind::kBoolean:
      return object.integer != 0 ? "True" : "False";
    case ObjectKind::kReal: {
      std::array<char, 32> digits;
      return {
          digits.data(),
          std::to_chars(digits.begin(), digits.end(), object.real, std::chars_format::general).ptr};
    }
    default:
      const std::optional<std::string> bytes = BytesIn(object);
      return Shortened(bytes ? absl::CHexEscape(*bytes) : object.text);
  }
}

}  // namespace

absl::Status AddPickledValues(const PickleObject& root, std::vector<std::string> path,
                              TensorBinder bind, Checkpoint& checkpoint) {
  return PickleWalk(std::move(path), bind, checkpoint).Visit(root);
}

std::string PickledText(const PickleObject& object) {
  if (object.kind != ObjectKind::kSequence) return ScalarText(object);
  // A tuple as a key has few items.
  const std::span items(object.items.data(), std::min<size_t>(object.items.size(), kMostDepth));
  return Shortened(absl::StrJoin(items, ",", [](std::string* out, const PickleObject* item) {
    out->append(ScalarText(*item));
  }));
}

}  // namespace probe
