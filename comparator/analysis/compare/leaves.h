// The values of a call, one by one, as msprobe's table has them.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "probe/v1/compare.pb.h"

namespace probe::compare {

using CallPointer = std::shared_ptr<v1::Call>;

// A tensor, or a value that holds no other.
struct Leaf {
  // What follows the record's name: "input.0.1", "input.eps", "parameters.weight", "output.0".
  std::string path;
  v1::ComparedRow::Role role = v1::ComparedRow::ROLE_INPUT;
  // Of the argument, the parameter or the result that it is part of. The name may be empty.
  int position = 0;
  std::string_view name;

  CallPointer call;
  const v1::Value* value = nullptr;  // Null for a tensor.
  int tensor = -1;                   // Its place in the call's tensors,
  int written = -1;                  // and its place after the call, if no result shows the write.

  const v1::Tensor& AsTensor() const { return call->tensors(tensor); }
  // None, or something that has no description.
  bool IsNone() const;
  // For an integer, a real number or a NumPy scalar.
  std::optional<double> Number() const;
  // As Python prints it, for anything but a tensor.
  std::string Text() const;
};

// Positional inputs, keyword inputs, parameters, outputs.
std::vector<Leaf> LeavesOf(const CallPointer& call);

// For records that add up: each of `later` but None replaces the known one of its path.
void MergeLeaves(std::vector<Leaf> later, std::vector<Leaf>& known);

// "Torch.add.0.forward.input.0". As in msprobe, a keyword's tensor is under "kwargs" if it has
// bytes.
std::string RowName(std::string_view record, const Leaf& leaf);

void Describe(std::string_view record, const Leaf& leaf, v1::ComparedRow::Side& side);

// "[4, 8]".
std::string ShapeText(const v1::Tensor& tensor);

}  // namespace probe::compare
