// What an operator or an API does with the values that it is given, as far as following a NaN needs
// to know.
#pragma once

#include <string_view>

#include "common/operators/operator_facts.h"

namespace probe {

enum class ValueRole {
  kComputes,
  kMoves,       // Its results are elements of its arguments, or constants among them.
  kOverwrites,  // Likewise, or random; and it replaces its first argument without reading it.
  kImitates,    // It takes only the shape and the type of its first argument.
  kAllocates,   // Likewise, and nothing has written its result.
};

inline ValueRole ValueRoleOf(std::string_view name) {
  const OperatorFacts facts(name);
  if (facts.Has(Fact::kAllocates)) return ValueRole::kAllocates;
  if (facts.Has(Fact::kImitatesFirst)) return ValueRole::kImitates;
  const bool in_place = OperatorName(name).base.ends_with('_');
  if (in_place && facts.Has(Fact::kOverwritesInPlace)) return ValueRole::kOverwrites;
  return facts.Has(Fact::kMoves) ? ValueRole::kMoves : ValueRole::kComputes;
}

// Whether the call looks at the values of its argument at that position, with that name.
inline bool ReadsArgument(ValueRole role, size_t position, std::string_view name) {
  return name != "out" && (position > 0 || role <= ValueRole::kMoves);
}

}  // namespace probe
