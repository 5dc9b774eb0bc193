#include "comparator/analysis/compare/values/names.h"

#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/operators/operator_name.h"

namespace probe::compare {

std::string CanonicalName(std::string_view path) {
  const std::vector<std::string_view> parts = absl::StrSplit(path, '.');
  std::vector<std::string_view> kept;
  for (size_t i = 0; i < parts.size(); ++i) {
    // The wrappers of a whole model use names that a child deeper in it may have of its own.
    if (kept.empty() && parts[i] == "base_model" && i + 1 < parts.size() &&
        parts[i + 1] == "model") {
      ++i;
    } else if (!(kept.empty() && parts[i] == "module") &&
               !IsOneOf(parts[i], {"_orig_mod", "_fsdp_wrapped_module",
                                   "_checkpoint_wrapped_module", "base_layer"})) {
      kept.push_back(parts[i]);
    }
  }
  return absl::StrJoin(kept, ".");
}

bool IsWithin(std::string_view inner, std::string_view outer) {
  return outer.empty() ||
         (inner.starts_with(outer) && (inner.size() == outer.size() || inner[outer.size()] == '.'));
}

std::string_view OwnerOf(std::string_view path) {
  const size_t dot = path.rfind('.');
  return path.substr(0, dot == std::string_view::npos ? 0 : dot);
}

}  // namespace probe::compare
