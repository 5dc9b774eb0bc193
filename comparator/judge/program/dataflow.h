// What each value of a program depends on, as far as the program has been run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comparator/judge/program/piece.h"

namespace probe {

// A value as it was at one moment, and what the job had for it then.
struct Check {
  uint32_t value = 0;
  v1::Value recorded;
  // "output 3", or "the operand mat2 of mm.4".
  std::string name;
  std::string kernel;  // The generated kernel that wrote it; may be empty.
  // Dataflow::Stamp fills in the rest.
  Chain chain;
  int moment = 0;          // The number of steps before it.
  std::vector<int> needs;  // The last steps that it depends on.
};

// Values that share memory form a group, and a write to one is a write to all.
class Dataflow {
 public:
  // A value that is taken from the record. It joins the group of `beside`, if that is given.
  void AddLeaf(uint32_t value, const v1::Value& recorded, std::optional<uint32_t> beside = {});

  // A node that has just run, whose results are in `interpreter`. It must outlive this.
  void AddStep(const Node& node, const BoundNode& bound, const Interpreter& interpreter);

  // The value, and all of its group, can no longer be known. `why` must outlive this.
  void MarkUnknown(uint32_t value, const CannotJudge* why);
  // Null if the value is known.
  const CannotJudge* WhyUnknown(uint32_t value) const { return GroupOf(value).unknown; }

  // The record that the value's memory was taken from; null if a node made it.
  const v1::Value* LeafUnder(uint32_t value) const { return GroupOf(value).recorded; }

  void Stamp(Check& check) const;

  // The steps that the checks depend on, as a program with one output for each.
  Piece Extract(const v1::Call& region, const std::vector<Check>& checks) const;

  // Those steps that compute something, the latest first.
  std::vector<const Node*> NodesBehind(const Check& check) const;

 private:
  struct Value {
    size_t group = 0;
    int maker = -1;  // A step.
    const v1::Value* recorded = nullptr;
  };
  struct Group {
    Chain chain;
    // The type that it has been converted to. That rounding counts once something is made of it.
    v1::DType converted = v1::DTYPE_FLOAT64;
    int last_writer = -1;
    const CannotJudge* unknown = nullptr;
    const v1::Value* recorded = nullptr;
  };
  struct Step {
    const Node* node = nullptr;
    std::vector<int> needs;
  };

  const Group& GroupOf(uint32_t value) const { return groups_[values_.at(value).group]; }
  void Define(uint32_t number, const Value& value);
  void AddNeeds(uint32_t value, std::vector<int>& needs) const;
  std::vector<int> StepsBehind(std::vector<int> needs) const;

  std::vector<Value> values_;
  std::vector<Group> groups_;
  std::vector<Step> steps_;
};

}  // namespace probe
