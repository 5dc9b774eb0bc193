// What the page is told of a graph's entries. page/graph_types.ts has the same shapes.
#pragma once

#include "web/graphs.h"
#include "web/routes.h"

namespace probe::ui {

// One line of the tree.
Json RowJson(const StepGraph& step, uint32_t id);

// The same, with the rows around it, its values, its stack and its links to other ranks.
absl::StatusOr<Json> DetailJson(const StepGraph& step, uint32_t id);

}  // namespace probe::ui
