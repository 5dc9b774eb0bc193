// Changes one field of a message. Changing its bytes would mostly just break its framing.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <random>
#include <string>

#include "google/protobuf/message.h"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t max_size);

namespace probe {

class MessageMutator {
 public:
  explicit MessageMutator(unsigned seed) : random_(seed) {}

  size_t Below(size_t limit) { return random_() % limit; }

  void Mutate(google::protobuf::Message& root) {
    messages_.clear();
    Collect(root);
    Message& message = *messages_[Below(messages_.size())];
    const auto& type = *message.GetDescriptor();
    const Field* field = type.field(Below(type.field_count()));
    const auto& reflection = *message.GetReflection();
    const int size = field->is_repeated() ? reflection.FieldSize(message, field) : 0;
    if (Below(8) == 0) {
      return size > 0 ? reflection.RemoveLast(&message, field)
                      : reflection.ClearField(&message, field);
    }
    if (field->cpp_type() != Field::CPPTYPE_MESSAGE) return SetScalar(message, field, size);
    Message& child = field->is_repeated() ? *reflection.AddMessage(&message, field)
                                          : *reflection.MutableMessage(&message, field);
    if (size > 0 && Below(2) == 0) {
      child.CopyFrom(reflection.GetRepeatedMessage(message, field, Below(size)));
    }
  }

 private:
  using Message = google::protobuf::Message;
  using Field = google::protobuf::FieldDescriptor;

  void Collect(Message& message) {
    messages_.push_back(&message);
    const auto& reflection = *message.GetReflection();
    std::vector<const Field*> fields;
    reflection.ListFields(message, &fields);
    for (const Field* field : fields) {
      if (field->cpp_type() != Field::CPPTYPE_MESSAGE) continue;
      if (!field->is_repeated()) Collect(*reflection.MutableMessage(&message, field));
      for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i) {
        Collect(*reflection.MutableRepeatedMessage(&message, field, i));
      }
    }
  }

  // Mostly small, and otherwise next to a power of two.
  uint64_t Integer() {
    const uint64_t edge = (uint64_t{1} << Below(64)) + Below(3) - 1;
    return std::array{Below(4), Below(24), Below(24), edge, edge, -edge}[Below(6)];
  }

  double Real() {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return std::array{0.0, -1.5, 1.0, 0x1p63, -0x1p63, 1e308, kInfinity, kInfinity * 0}[Below(8)];
  }

  std::string Text(std::string text) {
    if (Below(4) == 0) return text.insert(0, std::array{"../", "/", ".", "::", "-"}[Below(5)]);
    const size_t size = text.size();
    text.resize(size + 16);
    text.resize(LLVMFuzzerMutate(text.data(), size, text.size()));
    return text;
  }

  // Of repeated scalars the record has only shapes and strides.
  void SetScalar(Message& message, const Field* field, int size) {
    const auto& set = *message.GetReflection();
    if (field->is_repeated()) {
      if (field->cpp_type() != Field::CPPTYPE_INT64) return;
      return size > 0 && Below(4) > 0
                 ? set.SetRepeatedInt64(&message, field, Below(size), Integer())
                 : set.AddInt64(&message, field, Integer());
    }
    switch (field->cpp_type()) {
      case Field::CPPTYPE_INT32:
        return set.SetInt32(&message, field, Integer());
      case Field::CPPTYPE_UINT32:
        return set.SetUInt32(&message, field, Integer());
      case Field::CPPTYPE_INT64:
        return set.SetInt64(&message, field, Integer());
      case Field::CPPTYPE_UINT64:
        return set.SetUInt64(&message, field, Integer());
      case Field::CPPTYPE_ENUM:
        return set.SetEnumValue(&message, field, Integer());
      case Field::CPPTYPE_BOOL:
        return set.SetBool(&message, field, Below(2) == 0);
      case Field::CPPTYPE_DOUBLE:
        return set.SetDouble(&message, field, Real());
      case Field::CPPTYPE_STRING:
        return set.SetString(&message, field, Text(set.GetString(message, field)));
      default:
        return;
    }
  }

  std::minstd_rand random_;
  std::vector<Message*> messages_;
};

}  // namespace probe
