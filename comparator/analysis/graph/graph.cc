#include "comparator/analysis/graph/graph.h"

#include <ranges>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "comparator/analysis/diagnosis/jobs.h"

namespace probe::graph {

std::string_view Node::path() const {
  if (kind == Kind::kContainer) return label;
  const size_t dot = label.rfind('.');
  return label.substr(0, dot == std::string_view::npos ? 0 : dot);
}

Graph::Graph(uint32_t rank, uint32_t attempt, uint64_t step)
    : rank(rank), attempt(attempt), step(step) {
  Ensure("DefaultModel", Node::Kind::kGroup, "DefaultModel", 0, /*backward=*/false);
}

NodeId Graph::Find(std::string_view name) const {
  const auto found = ids_.find(name);
  return found == ids_.end() ? kNoNode : found->second;
}

NodeId Graph::Ensure(std::string name, Node::Kind kind, std::string_view label, uint32_t index,
                     bool backward) {
  if (const NodeId known = Find(name); known != kNoNode) return known;
  nodes_.push_back({.name = std::move(name),
                    .label = *texts_.emplace(label).first,
                    .index = index,
                    .kind = kind,
                    .backward = backward,
                    .phase = backward ? v1::PHASE_BACKWARD : v1::PHASE_UNSPECIFIED});
  return ids_[nodes_.back().name] = size() - 1;
}

NodeId Graph::EnsureBackward(NodeId forward) {
  if (forward == kNoNode) return kRoot;
  const Node& node = nodes_[forward];
  if (node.backward) return forward;
  if (!node.is_module()) return kRoot;
  return Ensure(ModuleCallName(node.label, node.index, /*backward=*/true), node.kind, node.label,
                node.index, /*backward=*/true);
}

void Graph::Alias(std::string_view name, NodeId id) {
  ids_.try_emplace(*texts_.emplace(name).first, id);
}

NodeId Graph::TopOf(NodeId id) const {
  while (id != kRoot && nodes_[id].parent != kRoot) id = nodes_[id].parent;
  return id;
}

absl::StatusOr<std::vector<compare::Leaf>> Graph::Values(NodeId id) const {
  std::vector<compare::Leaf> leaves;
  for (const SpillFile::Spot spot : nodes_[id].records) {
    const auto call = std::make_shared<v1::Call>();
    ABSL_RETURN_IF_ERROR(spill.Get(spot, *call));
    compare::MergeLeaves(compare::LeavesOf(call), leaves);
  }
  return leaves;
}

std::string ModuleCallName(std::string_view label, uint32_t index, bool backward) {
  return absl::StrCat("Module.", label, backward ? ".backward." : ".forward.", index);
}

std::string RepeatName(std::string_view name, int count) {
  return count == 1 ? std::string(name) : absl::StrCat(name, "#", count);
}

absl::StatusOr<const SourceAttempt*> AttemptWith(const RunSource& source, uint32_t rank,
                                                 uint64_t step) {
  for (const SourceAttempt& attempt : std::views::reverse(source.attempts())) {
    if (attempt.rank == rank && HasStep(attempt, step)) return &attempt;
  }
  return absl::NotFoundError(
      absl::StrCat(source.name(), " has no record of step ", step, " on rank ", rank));
}

}  // namespace probe::graph
