// Tells the micro-steps of one step apart.
#pragma once

#include "comparator/analysis/graph/graph.h"

namespace probe::graph {

// A micro-step is the forward calls that one backward pass goes through, and that pass, wherever
// they lie in the step. What belongs to neither goes with what came before it. The children must be
// in order.
void NumberMicroSteps(Graph& graph);

}  // namespace probe::graph
