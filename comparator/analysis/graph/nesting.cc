#include "comparator/analysis/graph/nesting.h"

#include <deque>

#include "absl/strings/str_cat.h"

namespace probe::graph {
namespace {

using Kind = Node::Kind;

bool IsAbove(std::string_view outer, std::string_view path) {
  return path.size() > outer.size() && path.starts_with(outer) && path[outer.size()] == '.';
}

// The start of `path` that is one part longer than its first `size` bytes.
std::string_view OnePartMore(std::string_view path, size_t size) {
  return path.substr(0, path.find('.', size + 1));
}

// Replays the step with a stack of the module calls that are open.
class ModuleStack {
 public:
  ModuleStack(const std::vector<NodeId>& running, Graph& graph) : graph_(graph) {
    for (size_t time = 0; time < running.size(); ++time) {
      if (running[time] == kRoot) continue;
      if (last_seen_.insert_or_assign(running[time], time).second) {
        ++to_come_[graph_[running[time]].path()];
      }
    }
    for (; now_ < running.size(); ++now_) See(running[now_]);
  }

  void SetParents(bool containers) {
    absl::flat_hash_map<std::string_view, NodeId> latest;  // By path.
    for (Frame& frame : frames_) {
      const NodeId parent = frame.outer == nullptr ? kNoNode : frame.outer->place;
      // The modules around a checkpoint do not run again.
      const bool around = frame.recomputed && parent == kNoNode && frame.children == 1;
      if (frame.node == kNoNode && containers && !around) {
        const auto earlier = latest.find(frame.path);
        frame.node = NodeFor(frame, earlier == latest.end() ? nullptr : &graph_[earlier->second]);
      }
      if (frame.node != kNoNode) latest[frame.path] = frame.node;
      frame.place = frame.node == kNoNode ? parent : frame.node;
      if (frame.node == kNoNode || graph_[frame.node].sequence != 0) continue;
      graph_[frame.node].parent = parent;
      graph_.inferred = true;
    }
  }

 private:
  struct Frame {
    std::string_view path;
    bool recomputed = false;
    Frame* outer = nullptr;
    NodeId node = kNoNode;  // Until it makes a call of its own.
    // The module that it called before anything else, if it did.
    std::string_view first_child;
    int children = 0;
    NodeId place = kNoNode;  // Where its children go.
  };

  // For a call that made none of its own. An earlier one of its module may tell the class.
  NodeId NodeFor(const Frame& frame, const Node* earlier) {
    const std::string_view label = earlier == nullptr ? frame.path : earlier->label;
    uint32_t index = earlier == nullptr ? 0 : earlier->index + 1;
    while (graph_.Find(ModuleCallName(label, index, /*backward=*/false)) != kNoNode) ++index;
    const NodeId id = graph_.Ensure(ModuleCallName(label, index, /*backward=*/false),
                                    earlier == nullptr ? Kind::kContainer : earlier->kind, label,
                                    index, /*backward=*/false);
    graph_[id].phase = frame.recomputed ? v1::PHASE_RECOMPUTE : v1::PHASE_FORWARD;
    return id;
  }

  bool Running(const Frame& frame) const {
    return frame.node != kNoNode && last_seen_.at(frame.node) > now_;
  }

  // Whether a call of `child` shows that the frame's module has been called again. Else it is the
  // child that has.
  bool BeginsAgain(const Frame& frame, std::string_view child) {
    if (frame.first_child != child || Running(frame)) return false;
    return (to_come_[frame.path] > 0) == (frame.node != kNoNode);
  }

  void Push(std::string_view path, bool recomputed) {
    if (top_ != nullptr && top_->children++ == 0 && top_->node == kNoNode) top_->first_child = path;
    top_ = &frames_.emplace_back(path, recomputed, top_);
  }

  void See(NodeId id) {
    if (id == kRoot) {
      while (top_ != nullptr && !Running(*top_)) top_ = top_->outer;
      return;
    }
    const auto [known, added] = frame_of_.try_emplace(id);
    if (!added) {
      top_ = known->second;
      return;
    }
    const std::string_view path = graph_[id].path();
    const bool recomputed = graph_[id].recomputed();
    const auto holds = [&](const Frame& frame) {
      if (frame.recomputed != recomputed) return false;
      if (frame.path == path) return frame.node == kNoNode;
      return IsAbove(frame.path, path) && !BeginsAgain(frame, OnePartMore(path, frame.path.size()));
    };
    while (top_ != nullptr && !holds(*top_) && !Running(*top_)) top_ = top_->outer;
    if (top_ != nullptr && !holds(*top_)) {
      Push(path, recomputed);  // It is called by a module that does not own it.
    }
    while (top_ == nullptr || top_->path != path) {
      Push(OnePartMore(path, top_ == nullptr ? 0 : top_->path.size()), recomputed);
    }
    top_->node = id;
    known->second = top_;
    --to_come_[path];
  }

  Graph& graph_;
  size_t now_ = 0;
  absl::flat_hash_map<NodeId, size_t> last_seen_;
  absl::flat_hash_map<std::string_view, int> to_come_;  // Calls that have not been seen, by path.
  std::deque<Frame> frames_;
  absl::flat_hash_map<NodeId, Frame*> frame_of_;
  Frame* top_ = nullptr;
};

// Hangs from the root whatever is part of a cycle, or lies too deep.
void MakeTree(Graph& graph) {
  constexpr int kUnseen = -1, kOnPath = -2;
  std::vector<int> depths(graph.size(), kUnseen);
  depths[kRoot] = 0;
  std::vector<NodeId> path;
  for (NodeId start = 1; start < graph.size(); ++start) {
    for (NodeId id = start; id != kNoNode && depths[id] == kUnseen; id = graph[id].parent) {
      depths[id] = kOnPath;
      path.push_back(id);
    }
    for (; !path.empty(); path.pop_back()) {
      NodeId& parent = graph[path.back()].parent;
      if (parent == kNoNode || depths[parent] == kOnPath || depths[parent] == kMostDepth) {
        parent = kRoot;
      }
      depths[path.back()] = depths[parent] + 1;
    }
  }
}

NodeId FindModuleCall(const Graph& graph, const Node& node, bool backward) {
  return graph.Find(ModuleCallName(node.label, node.index, backward));
}

// A recomputed call names the module whose autograd node needed its results, or none.
void NestRecomputation(Graph& graph) {
  // Pipelines go back through their micro-steps in the order in which they went forward.
  absl::flat_hash_map<std::string_view, std::deque<NodeId>> originals;
  for (NodeId id = 1; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is_module() && !node.backward && !node.recomputed())
      originals[node.label].push_back(id);
  }
  for (NodeId id = 1, size = graph.size(); id < size; ++id) {
    Node& node = graph[id];
    if (!node.recomputed()) continue;
    if (std::deque<NodeId>& waiting = originals[node.label]; !waiting.empty()) {
      node.forward = waiting.front();
      waiting.pop_front();
    }
    NodeId site = node.parent;
    if (site != kRoot && (graph[site].recomputed() || graph[site].backward)) continue;
    if (site == kRoot && node.forward != kNoNode) {
      const bool differentiated = FindModuleCall(graph, graph[node.forward], true) != kNoNode;
      site = differentiated ? node.forward : graph[node.forward].parent;
    }
    for (int depth = 0; node.is_module() && site != kRoot && depth < kMostDepth; ++depth) {
      if (graph[site].path() == node.path() || IsAbove(graph[site].path(), node.path())) break;
      site = graph[site].parent == kNoNode ? kRoot : graph[site].parent;
    }
    node.parent = graph.EnsureBackward(site);
  }
}

// As in msprobe, they go with the backward call that has the highest number.
void NestGradients(Graph& graph) {
  absl::flat_hash_map<std::string_view, NodeId> last;
  const auto order = [&](NodeId id) { return std::pair(graph[id].backward, graph[id].index); };
  for (NodeId id = 1; id < graph.size(); ++id) {
    if (graph[id].kind != Kind::kModule) continue;
    NodeId& known = last.try_emplace(graph[id].label, id).first->second;
    if (order(id) > order(known)) known = id;
  }
  for (NodeId id = 1; id < graph.size(); ++id) {
    if (graph[id].kind != Kind::kGradients) continue;
    const auto module = last.find(graph[id].label);
    graph[id].parent = module == last.end() ? kRoot : graph.EnsureBackward(module->second);
  }
}

// Nodes that this makes are visited in their turn.
void NestBackward(Graph& graph) {
  for (NodeId id = 1; id < graph.size(); ++id) {
    Node& node = graph[id];
    if (!node.backward || (!node.is_module() && node.kind != Kind::kApi)) continue;
    node.forward = node.is_module()
                       ? FindModuleCall(graph, node, /*backward=*/false)
                       : graph.Find(absl::StrCat(node.label, ".", node.index, ".forward"));
    if (node.forward != kNoNode && (node.parent == kRoot || node.parent == kNoNode)) {
      node.parent = graph.EnsureBackward(graph[node.forward].parent);
    }
  }
}

}  // namespace

void NestModules(const std::vector<NodeId>& running, bool containers, Graph& graph) {
  ModuleStack(running, graph).SetParents(containers);
}

void NestTheRest(Graph& graph) {
  MakeTree(graph);
  NestRecomputation(graph);
  NestGradients(graph);
  NestBackward(graph);
  MakeTree(graph);
}

}  // namespace probe::graph
