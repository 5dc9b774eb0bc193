// Finds the dispatcher call of a region that computed a node of its program. The program is cut
// there: the call's operands are checked, and its results take the place of the node's.
//
// Calls are paired with nodes by their values, since a compiler reorders, merges and rewrites them.
// A node that has no call is computed, which is as sound and only makes the chain longer.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "comparator/judge/program/interpreter.h"

namespace probe {

struct Cut {
  const v1::Part* call = nullptr;
  // Which call of its operator it is within the region's own run, from 0.
  int ordinal = 0;
  // An operand that the call reads.
  struct Operand {
    uint32_t value = 0;     // Its number in the program.
    uint32_t position = 0;  // In the region's tensors.
    int index = 0;          // Among the tensors that the call is given.
    std::string_view name;
  };
  std::vector<Operand> operands;
  // The call left out this bias of the node's, and a generated kernel adds it.
  std::optional<uint32_t> bias;
};

class Cuts {
 public:
  // Of the calls that the program `of` may stand for. Only Dynamo's graph of a backward call
  // has the forward's too. `recording` is the region's, and must outlive this.
  Cuts(const Recording& recording, const v1::Part& of);

  // The call with the node's operator and plain arguments whose tensors are nearest to the node's.
  // Unless `loosely`, they must be near. An operand that is an undefined tensor matches any.
  std::optional<Cut> Find(const BoundNode& node, bool loosely);

  // Whether some node has had such a call, but one that was not near.
  bool passed_over() const { return passed_over_; }

 private:
  struct Candidate {
    const v1::Part* call = nullptr;
    int ordinal = 0;
    bool used = false;
  };

  std::optional<Cut> FindAmong(const BoundNode& node, const v1::Call& as, bool loosely);
  bool Pair(const v1::Value& ours, const v1::Value& theirs, const BoundNode& node, Cut& cut) const;
  std::optional<Cut> Align(const BoundNode& node, const v1::Call& as, const v1::Part& call) const;
  double Distance(const at::Tensor& value, uint32_t position);

  const Recording& recording_;
  absl::flat_hash_map<std::string, std::vector<Candidate>> by_operator_;
  absl::flat_hash_map<uint32_t, std::vector<double>> samples_;  // By position.
  bool passed_over_ = false;
};

// "aten::mm" for "aten::mm.out", and "aten::index_put" for "aten::index_put_".
std::string OperatorInAnyForm(std::string_view op);

}  // namespace probe
