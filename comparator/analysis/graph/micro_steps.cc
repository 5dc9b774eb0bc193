#include "comparator/analysis/graph/micro_steps.h"

#include <optional>

#include "absl/container/flat_hash_set.h"
#include "common/operators/value_roles.h"

namespace probe::graph {
namespace {

// The position of the module's model in a list of them, as in an interleaved pipeline; else empty.
std::string_view ChunkOf(const Node& module) {
  const std::string_view path = module.path();
  const size_t digits = path.find_first_not_of("0123456789");
  return digits != std::string_view::npos && path[digits] == '.' ? path.substr(0, digits) : "";
}

// The root's children are first cut into stretches that may each be a micro-step. Those that one
// backward pass goes through are then joined.
class Stretches {
 public:
  explicit Stretches(const Graph& graph) : graph_(graph) {
    const std::vector<NodeId>& top = graph[kRoot].children;
    by_modules_ = std::ranges::any_of(top, [&](NodeId id) { return graph[id].is_module(); });
    for (const NodeId id : top) {
      if (const NodeId origin = OriginOf(id); origin != kNoNode) differentiated_.insert(origin);
    }
    for (const NodeId id : top) Cut(id);
    for (const NodeId id : top) {
      if (const std::optional<size_t> at = StretchBehind(id)) stretches_[*at].differentiated = true;
    }
    for (const NodeId id : top) Join(id);
    Number();
  }

  uint32_t count() const { return count_; }

  // Nothing for a node that is no part of a pass through the model.
  std::optional<uint32_t> MicroStepOf(NodeId id) const {
    const NodeId origin = OriginOf(id);
    const auto found = stretch_of_.find(origin == kNoNode ? id : origin);
    if (found == stretch_of_.end()) return std::nullopt;
    return stretches_[found->second].micro_step;
  }

 private:
  struct Stretch {
    std::string_view chunk;
    bool differentiated = false;
    bool joins_previous = false;
    uint32_t micro_step = 0;
  };

  // The root's child whose calls this one differentiates or computes again.
  NodeId OriginOf(NodeId id) const {
    NodeId forward = graph_[id].forward;
    if (forward != kNoNode && graph_[forward].recomputed()) forward = graph_[forward].forward;
    return forward == kNoNode ? kNoNode : graph_.TopOf(forward);
  }

  // The stretch that a backward call goes through. Where there are modules only they count, since
  // a micro-step's first APIs come before its stretch.
  std::optional<size_t> StretchBehind(NodeId id) const {
    const Node& node = graph_[id];
    const auto found = stretch_of_.find(OriginOf(id));
    if (!node.backward || (by_modules_ && !node.is_module()) || found == stretch_of_.end())
      return std::nullopt;
    return found->second;
  }

  void Cut(NodeId id) {
    const Node& node = graph_[id];
    if (node.backward || node.recomputed()) {
      after_backward_ |= node.forward != kNoNode;
      return;
    }
    if (!node.is_module() && !differentiated_.contains(id)) return;
    const bool again = node.is_module() && first_ != nullptr &&
                       (node.label == first_->label || ChunkOf(node) != ChunkOf(*first_));
    if (std::exchange(after_backward_, false) || again) {
      stretches_.emplace_back();
      first_ = nullptr;
    }
    if (node.is_module() && first_ == nullptr) {
      first_ = &node;
      stretches_.back().chunk = ChunkOf(node);
    }
    stretch_of_[id] = stretches_.size() - 1;
  }

  // A backward pass begins from the ones that autograd makes, or from what another rank sends.
  bool BeginsPass(NodeId id) const {
    const auto links = graph_.links.find(id);
    return StemOf(graph_[id].label) == "ones_like" ||
           (links != graph_.links.end() && links->second[0].message);
  }

  void Join(NodeId id) {
    const Node& node = graph_[id];
    if (!node.backward && (stretch_of_.contains(id) || BeginsPass(id))) previous_.reset();
    const std::optional<size_t> at = StretchBehind(id);
    if (!at) return;
    // Within one pass, autograd goes back in time and skips nothing that needs a gradient.
    size_t next = *at + 1;
    while (previous_ && next < *previous_ && !stretches_[next].differentiated) ++next;
    if (next == previous_) stretches_[next].joins_previous = true;
    previous_ = at;
  }

  void Number() {
    absl::flat_hash_map<std::string_view, uint32_t> counts;  // By chunk.
    uint32_t micro_step = 0;
    for (Stretch& stretch : stretches_) {
      if (stretch.differentiated && !stretch.joins_previous) micro_step = counts[stretch.chunk]++;
      stretch.micro_step = micro_step;
      count_ = std::max(count_, micro_step + 1);
    }
    // What nothing differentiates goes with the next stretch, or else with the last.
    for (size_t i = stretches_.size() - 1; i-- > 0;) {
      if (!stretches_[i].differentiated) stretches_[i].micro_step = stretches_[i + 1].micro_step;
    }
  }

  const Graph& graph_;
  bool by_modules_ = false;
  absl::flat_hash_set<NodeId> differentiated_;
  std::vector<Stretch> stretches_{1};
  absl::flat_hash_map<NodeId, size_t> stretch_of_;
  uint32_t count_ = 1;

  bool after_backward_ = false;
  const Node* first_ = nullptr;     // The first module of the last stretch.
  std::optional<size_t> previous_;  // Where the backward pass has come to.
};

void SetMicroStep(Graph& graph, NodeId id, uint32_t micro_step) {
  graph[id].micro_step = micro_step;
  for (const NodeId child : graph[id].children) SetMicroStep(graph, child, micro_step);
}

}  // namespace

void NumberMicroSteps(Graph& graph) {
  const Stretches stretches(graph);
  graph.micro_steps = stretches.count();
  uint32_t micro_step = 0;
  for (const NodeId id : graph[kRoot].children) {
    micro_step = stretches.MicroStepOf(id).value_or(micro_step);
    SetMicroStep(graph, id, micro_step);
  }
}

}  // namespace probe::graph
