// Lays what a comparison says of one step over the two runs' graphs. It aligns nothing itself.
#pragma once

#include "comparator/analysis/graph/graph.h"

namespace probe::graph {

// Sets the partners, the difference and the rows of the nodes that the call stands for. Calls must
// come in the comparison's order.
absl::Status AddCompared(const v1::ComparedCall& call, Graph& tested, Graph& reference);

// After the last call: pairs what a comparison passes over, such as views and modules with no
// record, by the calls inside or around it.
void PairTheRest(Graph& tested, Graph& reference);

}  // namespace probe::graph
