// Runs a kernel on a recorded call's arguments, and finds the call's outputs among what comes back.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <ATen/core/enum_tag.h>

#include "comparator/judge/formulas/arguments.h"
#include "comparator/judge/recording.h"

namespace probe {

// The dispatcher's operator of this name ("aten::add.Tensor"), if this process has it. Arguments
// are bound by name, and those that a record lacks take the schema's defaults.
std::optional<Kernel> FindOperatorKernel(std::string_view name);
bool OperatorHasTag(std::string_view name, at::Tag tag);
// Whether that operator returns a view of an argument, or turns one into another view.
bool OperatorIsView(std::string_view name);

// Adds the value, or its items. A named tuple is its items, as it is among a reference's results.
void Flatten(const v1::Value& value, std::vector<const v1::Value*>& out);

// A call's argument, or null.
const v1::Value* FindArgument(const v1::Call& call, std::string_view name);

// What one run of a kernel left behind.
struct Outputs {
  std::vector<c10::IValue> results;  // With lists flattened.
  Tensors tensors;                   // The operands.
};

struct Setting {
  // Floating dtype arguments, and the default dtype, become float64.
  bool wide = false;
  // Maps a recorded device. Unset: the CPU.
  std::function<c10::Device(const std::string&)> place;
};

Arguments Bind(const v1::Call& call, const Tensors& tensors, const Setting& setting = {});

// The kernel may change `tensors`. Throws what it throws.
Outputs Invoke(const Kernel& kernel, const v1::Call& call, Tensors tensors, const Setting& setting);

// One value that a call returned or wrote.
struct Slot {
  std::string name;
  // Either a place among the flattened results, or the position of a written operand.
  int result = -1;
  int operand = -1;
  // For a written operand that is returned too, its place among the results.
  int returned_as = -1;
  // What the device gave: a tensor's position, a number, or nothing.
  v1::Value recorded;

  // The device gave a Python object that cannot be rebuilt, and so is not compared.
  bool foreign() const {
    return recorded.has_opaque() || recorded.has_dict() || recorded.has_described();
  }

  // Plain; a number becomes a tensor with no dimensions. Undefined if there is none.
  at::Tensor In(const Outputs& outputs) const;
  at::Tensor In(const Recording& recording) const;
};

// The call's results and declared writes. `first_item` is the index of its lists' first items in
// the call that it was cut from.
std::vector<Slot> SlotsOf(const v1::Call& call, int first_item);

// Frees the operands that are none of `slots`, which is most of what a run leaves behind.
void DropOperands(const std::vector<Slot>& slots, Outputs& outputs);

// "weight", or "self[3]". Each takes a time that grows with the number of operands, so a loop
// should use the second, which names them all by position.
std::string OperandName(const v1::Call& call, uint32_t position, int first_item);
std::vector<std::string> OperandNames(const v1::Call& call, int first_item);

}  // namespace probe
