// What capture needs to know of an operator, worked out once from its schema.
#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include "client/capture/record.h"

namespace probe::capture {

struct OperatorInfo {
  // What becomes of one dispatcher call.
  enum class Role {
    kKernel,    // It reaches a backend kernel: record it, and nothing inside it.
    kOuter,     // It only leads to other calls, as a composite or autocast does: wait for those.
    kSubclass,  // A tensor subclass, such as DTensor, takes the place of that kernel: as kOuter.
    kPretend,   // It runs on fake or meta tensors and computes nothing: ignore all of it.
  };

  c10::OperatorHandle handle;
  uint32_t name = 0;
  uint32_t counter = 0;  // The name that its calls are numbered under, shared by its overloads.
  // The same for its calls on DTensors. 0 if they are not recorded, as they give no values.
  uint32_t dtensor_counter = 0;
  bool has_values = true;     // Not so for a view, or for memory that nothing has written.
  bool communicates = false;  // It is one of c10d's, and may finish after it returns.
  bool autocasts_inside = false;
  bool random = false;    // It may draw random numbers.
  bool forwards = false;  // It only calls one of those.
  std::vector<Parameter> parameters;
  int non_blocking = -1;  // The position of the argument of that name.

  Role RoleFor(c10::ArrayRef<const c10::IValue> arguments) const;
  // Whether what the call writes on the host will get there only after it has returned.
  bool DeliversLate(c10::ArrayRef<const c10::IValue> arguments) const;
};

// Null if `function` is not a dispatcher operator. The result is valid during the call.
// Thread-safe.
const OperatorInfo* FindOperator(const at::RecordFunction& function);

// Must be called once, outside any operator, before FindOperator.
void WatchOperatorRegistry();

}  // namespace probe::capture
