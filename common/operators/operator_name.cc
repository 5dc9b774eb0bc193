#include "common/operators/operator_name.h"

namespace probe {

OperatorName::OperatorName(std::string_view qualified) {
  if (const size_t colons = qualified.find("::"); colons != std::string_view::npos) {
    space = qualified.substr(0, colons);
    qualified.remove_prefix(colons + 2);
    if (const size_t dot = qualified.find('.'); dot != std::string_view::npos) {
      overload = qualified.substr(dot + 1);
      qualified = qualified.substr(0, dot);
    }
  }
  base = qualified;
}

std::string_view StemOf(std::string_view name) {
  constexpr std::string_view kForEach = "_foreach";
  name = OperatorName(name).base;
  name.remove_prefix(name.rfind('.') + 1);
  if (name.starts_with(kForEach)) name.remove_prefix(kForEach.size());
  while (name.starts_with('_')) name.remove_prefix(1);
  while (name.ends_with('_')) name.remove_suffix(1);
  return name;
}

}  // namespace probe
