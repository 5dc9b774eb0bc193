// Finds the parents that the records do not give.
#pragma once

#include <vector>

#include "comparator/analysis/graph/graph.h"

namespace probe::graph {

// Nests the forward calls of modules that have no record, by their paths and by when they ran.
// `running` has, in order of time, the innermost such call at each record, or the root where there
// was none. With `containers`, modules that made no call of their own get nodes too.
void NestModules(const std::vector<NodeId>& running, bool containers, Graph& graph);

// Gives every other node that lacks one a parent, and moves recomputation into the backward pass.
// Afterwards the parents form a tree of at most kMostDepth levels, whatever the records said.
void NestTheRest(Graph& graph);

}  // namespace probe::graph
