#include "comparator/analysis/compare/layer_names.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace probe::compare {

std::string_view ModulePath(const v1::Label& module) {
  const std::string_view text = module.name().text();
  const size_t dot = text.rfind('.');
  return text.substr(0, dot == std::string_view::npos ? 0 : dot);
}

std::string_view ModuleClass(const v1::Label& module) {
  const std::string_view text = module.name().text();
  return text.substr(text.rfind('.') + 1);
}

void LayerNames::Learn(const v1::Call& call) {
  if (call.has_module()) classes_[ModulePath(call.module())] = ModuleClass(call.module());
  if (call.kind() == v1::Call::KIND_MODULE)
    classes_[ModulePath(call.op())] = ModuleClass(call.op());
}

std::string LayerNames::Map(std::string_view path) const {
  std::string mapped;
  std::string_view owner = rules_.contains("TopLayer") ? "TopLayer" : "Cell";
  for (std::string_view rest = path; !rest.empty();) {
    std::string_view taken = rest.substr(0, rest.find('.'));
    std::string_view given = taken;
    if (const auto layer = rules_.find(owner); layer != rules_.end()) {
      // A child's name may have dots. The longest that fits counts.
      const auto& children = layer->second.children();
      for (size_t end = rest.size(); end != std::string_view::npos && end > 0;
           end = rest.rfind('.', end - 1)) {
        const auto child = children.find(rest.substr(0, end));
        if (child == children.end()) continue;
        taken = rest.substr(0, end);
        given = child->second;
        break;
      }
      if (layer->second.children().contains(taken)) used_.emplace(owner, taken);
    }
    absl::StrAppend(&mapped, mapped.empty() || given.empty() ? "" : ".", given);
    rest.remove_prefix(taken.size());
    const auto known = classes_.find(path.substr(0, path.size() - rest.size()));
    owner = known == classes_.end() ? std::string_view() : known->second;
    absl::ConsumePrefix(&rest, ".");
  }
  return mapped;
}

std::string LayerNames::MapMember(std::string_view path, std::string_view member) const {
  const std::string mapped = Map(absl::StrCat(path, path.empty() ? "" : ".", member));
  return mapped.substr(mapped.rfind('.') + 1);
}

}  // namespace probe::compare
