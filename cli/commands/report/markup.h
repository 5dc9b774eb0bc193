// Builds HTML and XML in which users' text can only be text.
#pragma once

#include <sstream>
#include <string>
#include <string_view>

#include <pugixml.hpp>

#include "absl/strings/str_replace.h"
#include "common/base/text.h"

namespace probe {

// Without the characters that XML forbids even when escaped.
inline std::string MarkupText(std::string_view text) {
  return absl::StrReplaceAll(Printable(text), {{"\uFFFE", "\\ufffe"}, {"\uFFFF", "\\uffff"}});
}

inline pugi::xml_node AddElement(pugi::xml_node parent, const char* tag,
                                 std::string_view text = "") {
  pugi::xml_node element = parent.append_child(tag);
  if (!text.empty()) element.text() = MarkupText(text);
  return element;
}

inline pugi::xml_node WithAttribute(pugi::xml_node element, const char* name,
                                    std::string_view value) {
  element.append_attribute(name) = MarkupText(value);
  return element;
}

inline std::string Serialised(const pugi::xml_document& document, unsigned flags) {
  std::ostringstream text;
  document.save(text, "  ", flags, pugi::encoding_utf8);
  return std::move(text).str();
}

}  // namespace probe
