// The parts of an operator's name, and the one way to shorten it.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace probe {

// "aten::sum.dim_IntList" in its parts. A name without "::" is all `base`.
struct OperatorName {
  explicit OperatorName(std::string_view qualified);

  // Whether it applies one operator to each item of its lists, as "aten::_foreach_add" does.
  bool for_each() const { return base.starts_with("_foreach_"); }

  std::string_view space;
  std::string_view base;
  std::string_view overload;
};

// What is left of the name of an operator, an API or a module without its namespace, its overload,
// "_foreach" and the underscores at either end. "aten::copy_", "aten::_foreach_copy_" and
// "Tensor.copy_" all have the stem "copy".
std::string_view StemOf(std::string_view name);

inline bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

}  // namespace probe
