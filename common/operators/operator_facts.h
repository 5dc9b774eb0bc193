// Looks an operator, an API or a module's class up in the table of operator_table.h.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/operators/operator_name.h"
#include "common/operators/operator_table.h"

namespace probe {

// The table goes by the stem alone, so that "aten::mul", "Tensor.mul_" and another library's "mul"
// have the same facts. A caller that trusts only torch's own operators checks the namespace.
class OperatorFacts {
 public:
  // `name` must outlive this.
  explicit OperatorFacts(std::string_view name) : stem_(StemOf(name)) {}

  bool Has(Fact fact) const;
  // Whether its usual algorithms, or with `backward` those of its gradients, round intermediate
  // results to the tensors' type, or are accurate only against the size of the whole tensor.
  bool IsStaged(bool backward) const;
  std::string_view stem() const { return stem_; }

 private:
  std::string_view stem_;
  mutable std::string family_;  // Made when it is first needed.
};

inline bool HasFact(std::string_view name, Fact fact) { return OperatorFacts(name).Has(fact); }

// The operators of this namespace talk to other ranks, and may finish after they return.
bool Communicates(std::string_view space);

// Whether the operator may write this argument, although its schema does not say so.
bool HidesWrite(std::string_view name, std::string_view argument);

// The entries of the table that match none of `names`. Given all of torch's, these are the ones
// that are misspelt or that torch has dropped.
std::vector<std::string> UnmatchedTableEntries(std::span<const std::string> names);

}  // namespace probe
