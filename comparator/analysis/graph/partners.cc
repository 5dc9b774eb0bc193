#include "comparator/analysis/graph/partners.h"

#include <deque>

#include "absl/status/status_macros.h"

namespace probe::graph {
namespace {

using Row = v1::ComparedRow;

bool IsFree(const Node& node) { return node.partner == kNoNode && !node.marks.unmatched(); }

// The first call of that name that the comparison has not come to.
NodeId NextCall(const Graph& graph, std::string_view name) {
  for (int count = 1;; ++count) {
    const NodeId id = graph.Find(RepeatName(name, count));
    if (id == kNoNode || IsFree(graph[id])) return id;
  }
}

// A row's name is that of its call and the value's path.
std::string_view ReferenceName(const v1::ComparedCall& call, const Graph& reference) {
  const auto row = std::ranges::find_if(call.rows(), &Row::has_reference);
  if (row == call.rows().end()) return call.name();
  std::string_view name = row->reference().name();
  while (reference.Find(name) == kNoNode && name.find('.') != std::string_view::npos) {
    name = name.substr(0, name.rfind('.'));
  }
  return name;
}

void Pair(Graph& tested, NodeId own, Graph& reference, NodeId other) {
  tested[own].partner = other;
  reference[other].partner = own;
}

// With `renamed`, modules pair whatever they are called.
void PairByChildren(Graph& tested, NodeId id, Graph& reference, bool renamed) {
  const Node& node = tested[id];
  for (const NodeId child : node.children) PairByChildren(tested, child, reference, renamed);
  for (const NodeId child : node.children) {
    if (!IsFree(node)) return;
    if (tested[child].partner == kNoNode) continue;
    const NodeId other = reference[tested[child].partner].parent;
    const Node& candidate = reference[other];
    if (IsFree(candidate) && candidate.backward == node.backward &&
        (candidate.label == node.label || (renamed && node.is_module() && candidate.is_module()))) {
      Pair(tested, id, reference, other);
    }
  }
}

void PairByParents(Graph& tested, NodeId id, Graph& reference) {
  const Node& node = tested[id];
  if (node.partner != kNoNode) {
    absl::flat_hash_map<std::pair<std::string_view, bool>, std::deque<NodeId>> waiting;
    for (const NodeId other : reference[node.partner].children) {
      const Node& candidate = reference[other];
      if (IsFree(candidate)) waiting[{candidate.label, candidate.backward}].push_back(other);
    }
    for (const NodeId child : node.children) {
      const auto alike = waiting.find(std::pair(tested[child].label, tested[child].backward));
      if (!IsFree(tested[child]) || alike == waiting.end() || alike->second.empty()) continue;
      Pair(tested, child, reference, alike->second.front());
      alike->second.pop_front();
    }
  }
  for (const NodeId child : node.children) PairByParents(tested, child, reference);
}

// What has no counterpart and holds an unmatched call is unmatched too.
void MarkUnmatched(Graph& graph, NodeId id) {
  Node& node = graph[id];
  const bool alone = IsFree(node);
  for (const NodeId child : node.children) {
    MarkUnmatched(graph, child);
    const Marks& marks = graph[child].marks;
    if (alone && marks.unmatched()) node.marks.Raise({.difference = marks.difference});
  }
}

}  // namespace

absl::Status AddCompared(const v1::ComparedCall& call, Graph& tested, Graph& reference) {
  const Marks marks = MarksOf(call);
  // A run that is still going may have sent the call since its graph was built.
  NodeId own = kNoNode, other = kNoNode;
  if (!marks.unmatched() || call.rows(0).has_tested()) own = NextCall(tested, call.name());
  if (!marks.unmatched() || call.rows(0).has_reference()) {
    other = NextCall(reference, ReferenceName(call, reference));
  }
  if (own != kNoNode) {
    tested[own].marks.Raise(marks);
    ABSL_ASSIGN_OR_RETURN(tested[own].rows, tested.spill.Put(call));
  }
  if (other != kNoNode) reference[other].marks.Raise(marks);
  if (own != kNoNode && other != kNoNode) Pair(tested, own, reference, other);
  return absl::OkStatus();
}

void PairTheRest(Graph& tested, Graph& reference) {
  Pair(tested, kRoot, reference, kRoot);
  PairByChildren(tested, kRoot, reference, /*renamed=*/false);
  PairByChildren(tested, kRoot, reference, /*renamed=*/true);
  PairByParents(tested, kRoot, reference);
  MarkUnmatched(tested, kRoot);
  MarkUnmatched(reference, kRoot);
}

}  // namespace probe::graph
