// Runs the nodes of a v1::Program. It runs only ATen's operators, probe's formulas and the
// references that the server has loaded, and nothing with effects outside its tensors.
#pragma once

#include <random>
#include <vector>

#include "comparator/judge/reference.h"
#include "probe/v1/program.pb.h"

namespace probe {

using Node = v1::Program::Node;

inline bool IsNone(const v1::Value& value) { return value.kind_case() == v1::Value::KIND_NOT_SET; }

// Visits the number of each value that the node reads.
void ForEachOperand(const Node& node, absl::FunctionRef<void(uint32_t)> visit);

// For each value, the position of the last node that reads or makes it. Outputs outlast all nodes.
std::vector<int> LastUses(const v1::Program& program);

// A node with its operands filled in, as an ordinary call.
struct BoundNode {
  // Its tensors have the dtypes that they have in the job.
  v1::Call call;
  // These two are by position in the call's tensors, for its operands.
  Tensors tensors;
  std::vector<uint32_t> values;
};

class Interpreter {
 public:
  enum class Mode {
    kWide,             // In float64.
    kDifferentiable,   // Likewise, and so that autograd can go back through writes in place.
    kRoundedAtRandom,  // Likewise, but each use of a value may round it to its dtype in the job.
    kAsInTheJob,       // With every rounding that the program spells out.
  };

  // `region` is the call that the program belongs to. Both references must outlive this.
  Interpreter(const v1::Call& region, const Extensions& extensions, Mode mode, uint64_t seed = 0)
      : region_(region), extensions_(extensions), mode_(mode), random_(seed) {}

  // `dtype` is the value's in the job. In float64, a tensor that nothing writes may be given in
  // that dtype, and is then widened where it is used.
  void Set(uint32_t number, c10::IValue value, v1::DType dtype);
  const c10::IValue& Get(uint32_t number) const { return values_.at(number).value; }
  v1::DType DTypeInJob(uint32_t number) const { return values_.at(number).dtype; }
  void Drop(uint32_t number) { values_.at(number).value = c10::IValue(); }

  // An operand that is an undefined tensor gets a record with no shape.
  BoundNode Bind(const Node& node) const;

  // Sets the node's results, and adds them to `bound.call`. Throws CannotJudge if the operator is
  // unknown, random or must not be run, or else what its kernel throws.
  void Run(const Node& node, BoundNode& bound);

  // Runs a whole program, and returns its outputs.
  Results RunAll(const v1::Program& program, const std::vector<c10::IValue>& inputs,
                 const std::vector<v1::DType>& dtypes);

 private:
  struct Value {
    c10::IValue value;
    v1::DType dtype = v1::DTYPE_UNSPECIFIED;
  };

  void Resolve(v1::Value& value, BoundNode& bound) const;
  Kernel KernelFor(const v1::Call& call) const;
  Results RunWide(const Node& node, BoundNode& bound, const Kernel& kernel);

  const v1::Call& region_;
  const Extensions& extensions_;
  const Mode mode_;
  std::mt19937_64 random_;
  std::vector<Value> values_;
};

// Whether the node gives values of another floating type than it reads, and computes nothing.
bool OnlyConverts(const BoundNode& bound);

}  // namespace probe
