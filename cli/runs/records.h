// Finds records and their tensors by name.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cli/runs/subject.h"
#include "cli/terminal/problems.h"

namespace probe {

// A .npy or .pt file, or one tensor of a run or a dump.
struct TensorChoice {
  std::string source;
  std::string name;   // Empty for a file.
  v1::Filter filter;  // Its ranks, steps and attempts.
};

struct NamedTensor {
  std::string name;  // As a dump's file has it: "Torch.cat.0.forward.input.0.1".
  uint32_t position = 0;
};
std::vector<NamedTensor> TensorsOf(const v1::Call& call);

// Visits the records of the choice's source, by rank and step, until `visit` returns false. A
// call's id may stand for its name at the start of the choice's: then only that record is visited,
// and NotFound if there is none. `wanted` is the choice's name, with any id spelt out.
using RecordVisitor = absl::FunctionRef<absl::StatusOr<bool>(const SourceAttempt&, CallCursor&,
                                                             v1::Call&, const std::string& wanted)>;
absl::Status ForEachRecord(const Endpoint& endpoint, const TensorChoice& choice, Problems& problems,
                           RecordVisitor visit);

}  // namespace probe
