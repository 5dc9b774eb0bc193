// One step of one rank as a tree of modules, APIs and operators. docs/graph.md describes it.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/container/node_hash_set.h"
#include "absl/functional/function_ref.h"
#include "comparator/analysis/compare/leaves.h"
#include "comparator/analysis/graph/marks.h"
#include "comparator/analysis/graph/spill_file.h"
#include "comparator/analysis/run_source.h"

namespace probe::graph {

using NodeId = uint32_t;
inline constexpr NodeId kRoot = 0;
inline constexpr NodeId kNoNode = UINT32_MAX;
// No node lies deeper, so that walks may recurse.
inline constexpr int kMostDepth = 256;

struct Node {
  enum class Kind : uint8_t {
    kGroup,  // The root, the optimizer or gradient clipping.
    kModule,
    kContainer,  // A module known only as a part of its children's paths.
    kApi,
    kOperator,
    kGradients,  // Of a module's parameters.
    kSaved,
  };

  bool is_module() const { return kind == Kind::kModule || kind == Kind::kContainer; }
  bool recomputed() const { return phase == v1::PHASE_RECOMPUTE && !backward; }
  // Of a module: "blocks.0.qkv".
  std::string_view path() const;

  // Unique in its graph. It is the call's name; a second call of one name ends in "#2".
  std::string name;
  // What it is a call of, and which: "blocks.0.qkv.Linear", "Functional.linear", "aten::addmm".
  std::string_view label;
  uint32_t index = 0;
  Kind kind = Kind::kGroup;
  bool backward = false;
  v1::Phase phase = v1::PHASE_UNSPECIFIED;

  NodeId parent = kNoNode;
  std::vector<NodeId> children;  // As they began.
  // The forward call that it differentiates or computes again, if the graph has that.
  NodeId forward = kNoNode;
  uint32_t micro_step = 0;

  uint64_t sequence = 0;  // 0: it has no record, and is known from the labels of others.
  uint32_t stack = 0;
  absl::InlinedVector<SpillFile::Spot, 1> records;
  Marks marks;

  // In a comparison: its counterpart in the other graph, and in the tested one its rows.
  NodeId partner = kNoNode;
  SpillFile::Spot rows;
};

// A node's part in a collective or a message.
struct Link {
  enum class Direction : uint8_t { kSend, kReceive, kBoth };

  // The same in the graphs of all that take part. Empty if they cannot be told.
  std::string key;
  std::string_view word;  // "all-reduce".
  bool message = false;
  Direction direction = Direction::kBoth;
  // Those that it exchanges values with, and perhaps its own.
  std::shared_ptr<const std::vector<uint32_t>> ranks;
};

// It holds about 250 bytes for a node, and keeps the records in a spill file. Const methods are
// thread-safe.
class Graph {
 public:
  Graph(uint32_t rank, uint32_t attempt, uint64_t step);

  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  Node& operator[](NodeId id) { return nodes_[id]; }
  const Node& operator[](NodeId id) const { return nodes_[id]; }

  // kNoNode if there is none.
  NodeId Find(std::string_view name) const;
  // The node of that name, which is made if there is none. References to nodes stay valid.
  NodeId Ensure(std::string name, Node::Kind kind, std::string_view label, uint32_t index,
                bool backward);
  // The backward call of a module's forward call, likewise. Anything else but a backward call gives
  // the root.
  NodeId EnsureBackward(NodeId forward);
  // Lets Find know a node by its name in a dump too.
  void Alias(std::string_view name, NodeId id);

  // The root's child that holds the node.
  NodeId TopOf(NodeId id) const;
  // Empty for a node with no record.
  absl::StatusOr<std::vector<compare::Leaf>> Values(NodeId id) const;

  const uint32_t rank;
  const uint32_t attempt;
  const uint64_t step;
  uint32_t micro_steps = 1;
  // It has modules that are known only from the labels of their calls.
  bool inferred = false;
  // By `Node::stack`, each innermost first. The first is empty.
  std::vector<std::vector<v1::Frame>> stacks{1};
  // A batch of messages has several.
  absl::flat_hash_map<NodeId, std::vector<Link>> links;
  SpillFile spill;

 private:
  std::deque<Node> nodes_;
  absl::node_hash_set<std::string> texts_;
  absl::flat_hash_map<std::string_view, NodeId> ids_;
};

// "Module.head.Linear.backward.0".
std::string ModuleCallName(std::string_view label, uint32_t index, bool backward);

// The name of the call that repeats `name` for the `count`-th time, from 1.
std::string RepeatName(std::string_view name, int count);

// The last attempt of the rank that has the step. NotFound, in a user's words, if there is none.
absl::StatusOr<const SourceAttempt*> AttemptWith(const RunSource& source, uint32_t rank,
                                                 uint64_t step);

// Reads the step once. The source should have all the ranks, or else links in a dump that names no
// groups cannot be told. No node has a verdict yet. `go_on` is told now and
// then how many records have been read; Cancelled if it returns false.
absl::StatusOr<std::unique_ptr<Graph>> BuildGraph(RunSource& source, const SourceAttempt& attempt,
                                                  uint64_t step,
                                                  absl::FunctionRef<bool(uint64_t)> go_on);

}  // namespace probe::graph
