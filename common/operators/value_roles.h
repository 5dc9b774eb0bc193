// What an operator or an API does with the values that it is given, as far as following a NaN needs
// to know. Needs nothing but the standard library, so that capture can include it.
#pragma once

#include <string_view>

#include "common/operators/operator_classes.h"

namespace probe {

// "copy" for "aten::copy_", "aten::_foreach_copy_" and "Tensor.copy_".
inline std::string_view BareName(std::string_view name) {
  if (const size_t colons = name.find("::"); colons != name.npos) {
    name = name.substr(colons + 2, name.find('.', colons) - colons - 2);
  }
  name.remove_prefix(name.rfind('.') + 1);
  if (name.starts_with("_foreach")) name.remove_prefix(std::string_view("_foreach").size());
  while (name.starts_with('_')) name.remove_prefix(1);
  while (name.ends_with('_')) name.remove_suffix(1);
  return name;
}

enum class ValueRole {
  kComputes,
  kMoves,       // Its results are elements of its arguments, or constants among them.
  kOverwrites,  // Likewise, or random; and it replaces its first argument without reading it.
  kImitates,    // It takes only the shape and the type of its first argument.
  kAllocates,   // Likewise, and nothing has written its result.
};

inline ValueRole ValueRoleOf(std::string_view name) {
  const std::string_view bare = BareName(name);
  if (LeavesUninitialised(bare) || bare == "empty_with_format") return ValueRole::kAllocates;
  if (bare.ends_with("_like") || bare.starts_with("new_")) return ValueRole::kImitates;
  const bool in_place = name.ends_with('_') || name.find("_.") != name.npos;
  if (in_place && IsOneOf(bare, {"copy", "fill", "zero", "uniform", "normal", "bernoulli", "random",
                                 "exponential", "cauchy", "geometric", "log_normal"})) {
    return ValueRole::kOverwrites;
  }
  const bool moves =
      bare.ends_with("_copy") ||
      IsOneOf(bare, {"fill", "full", "scalar_tensor", "tensor", "as_tensor", "masked_fill", "where",
                     "index_fill", "fill_diagonal", "pad", "constant_pad_nd", "triu", "tril"}) ||
      IsOneOf(bare, {"setitem", "index_put", "index_put_impl", "scatter", "masked_scatter", "put",
                     "slice_scatter", "select_scatter", "all_gather_copy_in", "chunk_cat"}) ||
      IsOneOf(bare, {"clone", "contiguous", "to", "type", "type_as", "float", "half", "bfloat16",
                     "double", "cpu", "cuda", "pin_memory", "cat", "concat", "stack", "repeat"}) ||
      IsOneOf(bare, {"getitem", "index",     "index_select",     "select",    "narrow",
                     "split",   "chunk",     "split_with_sizes", "unbind",    "reshape",
                     "view_as", "flatten",   "transpose",        "t",         "permute",
                     "squeeze", "unsqueeze", "expand",           "expand_as", "detach"});
  return moves ? ValueRole::kMoves : ValueRole::kComputes;
}

// Whether the call looks at the values of its argument at that position, with that name.
inline bool ReadsArgument(ValueRole role, size_t position, std::string_view name) {
  return name != "out" && (position > 0 || role <= ValueRole::kMoves);
}

}  // namespace probe
