// What schemas do not say about operators, and both capture and replay must know. Needs nothing but
// the standard library, so that capture can include it. `base` is a name such as "empty_like".
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace probe {

inline bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// Its result is memory that nothing has written.
inline bool LeavesUninitialised(std::string_view base) {
  return IsOneOf(base, {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty",
                        "new_empty_strided", "empty_quantized", "_empty_affine_quantized",
                        "_empty_per_channel_affine_quantized", "resize", "resize_", "resize_as",
                        "resize_as_", "_resize_output", "_resize_output_"});
}

// The operators of this namespace talk to other ranks, and may finish after they return.
inline bool Communicates(std::string_view space) {
  return IsOneOf(space, {"c10d", "_c10d_functional", "_c10d_functional_autograd", "c10d_functional",
                         "_dtensor", "symm_mem"});
}

// The operator may write this argument, although its schema does not say so.
inline bool HidesWrite(std::string_view base, std::string_view argument) {
  if (base == "all_gather_copy_in") return argument == "all_gather_output";
  return IsOneOf(argument, {"running_mean", "running_var"}) &&
         IsOneOf(base, {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm",
                        "batch_norm_update_stats", "batch_norm_gather_stats",
                        "batch_norm_gather_stats_with_counts"});
}

}  // namespace probe
