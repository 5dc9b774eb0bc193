// What the page is told of a graph's entries.
#pragma once

#include "probe/view/page_graph.pb.h"
#include "web/graphs.h"
#include "web/routes.h"

namespace probe::ui {

view::Branch BranchView(const StepGraph& step, uint32_t id);

// One line of the tree.
view::Entry EntryView(const StepGraph& step, uint32_t id);

// The same, with the rows around it, its values, its stack and its links to other ranks.
absl::StatusOr<view::Detail> DetailView(const StepGraph& step, uint32_t id);

}  // namespace probe::ui
