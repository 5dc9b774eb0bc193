// Writes the TypeScript types of the page's answers, as common/view/print.h prints them, to the
// file that its first argument names. The other arguments are the proto files of the views. The
// page imports the types from 'probe/answers', so an answer that changes in its proto file stops
// the page from compiling until the page has followed.
#include <fstream>
#include <map>
#include <span>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "probe/view/options.pb.h"

namespace probe {
namespace {

using google::protobuf::Descriptor;
using Field = google::protobuf::FieldDescriptor;

class Declarations {
 public:
  // Declares the file's messages, and all that they refer to.
  void Add(const google::protobuf::FileDescriptor& file) {
    for (int i = 0; i < file.message_type_count(); ++i) {
      const Descriptor& message = *file.message_type(i);
      const std::string name = Declare(message);
      const std::string& route = message.options().GetExtension(view::route);
      if (!route.empty()) absl::StrAppend(&routes_, "    '", route, "': ", name, ";\n");
    }
  }

  std::string Text() const {
    std::string text = "declare module 'probe/answers' {\n  export type Real = number|string;\n";
    for (const auto& [name, declaration] : by_name_) text += declaration;
    return absl::StrCat(text, "  export interface Routes {\n", routes_, "  }\n}\n");
  }

 private:
  // Returns the type's name. That of Overview.Finding is OverviewFinding.
  std::string Declare(const Descriptor& message) {
    std::string name =
        absl::StrReplaceAll(absl::StripPrefix(message.full_name(), "probe.view."), {{".", ""}});
    if (!by_name_.try_emplace(name).second) return name;
    std::string bases, fields;
    for (int i = 0; i < message.field_count(); ++i) {
      const Field& field = *message.field(i);
      if (field.options().GetExtension(view::flatten)) {
        absl::StrAppend(&bases, bases.empty() ? " extends " : ", ", Declare(*field.message_type()));
      } else {
        absl::StrAppend(&fields, "    ", field.name(), ": ", TypeOf(field), ";\n");
      }
    }
    by_name_[name] = absl::StrCat("  export interface ", name, bases, " {\n", fields, "  }\n");
    return name;
  }

  std::string TypeOf(const Field& field) {
    if (field.is_map()) {
      return absl::StrCat("Record<string, ", ItemTypeOf(*field.message_type()->map_value()), ">");
    }
    if (field.is_repeated()) return absl::StrCat("(", ItemTypeOf(field), ")[]");
    return ItemTypeOf(field) + (field.containing_oneof() == nullptr ? "" : "|null");
  }

  std::string ItemTypeOf(const Field& field) {
    switch (field.cpp_type()) {
      case Field::CPPTYPE_MESSAGE:
        return Declare(*field.message_type());
      case Field::CPPTYPE_ENUM:
        return WordsOf(*field.enum_type());
      case Field::CPPTYPE_STRING:
        return "string";
      case Field::CPPTYPE_BOOL:
        return "boolean";
      case Field::CPPTYPE_DOUBLE:
        return field.options().GetExtension(view::non_finite) == view::NON_FINITE_HUGE ? "number"
                                                                                       : "Real";
      default:
        return "number";
    }
  }

  static std::string WordsOf(const google::protobuf::EnumDescriptor& type) {
    std::string words;
    for (int i = 0; i < type.value_count(); ++i) {
      absl::StrAppend(&words, i > 0 ? "|'" : "'", EnumWord(&type, type.value(i)->number()), "'");
    }
    return words;
  }

  std::map<std::string, std::string> by_name_;
  std::string routes_;
};

}  // namespace
}  // namespace probe

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  probe::Declarations declarations;
  for (const char* name : std::span(argv + 2, argv + argc)) {
    const auto* file = google::protobuf::DescriptorPool::generated_pool()->FindFileByName(name);
    if (file == nullptr) return 2;
    declarations.Add(*file);
  }
  return std::ofstream(argv[1]) << declarations.Text() << std::flush ? 0 : 1;
}
