// A graph as the page lists it: under its passes, and beside the reference's if there is one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "comparator/analysis/graph/graph.h"

namespace probe::graph {

inline constexpr std::string_view kReferencePrefix = "reference/";

// A node of either graph, a pair of them, or a pass.
struct Entry {
  // Calls at the root that follow each other in one direction of one micro-step.
  enum class Pass : uint8_t { kNone, kForward, kBackward, kOther };

  NodeId tested = kNoNode;
  NodeId reference = kNoNode;
  Pass pass = Pass::kNone;
  uint32_t micro_step = 0;

  uint32_t parent = 0;
  uint32_t position = 0;  // Among the parent's children, from 0.
  uint32_t children = 0;
  uint32_t depth = 0;
  uint32_t end = 0;  // Of the entries inside it, which follow it.
  Marks own;
  Marks inside;  // The worst of those.
};

// Thread-safe.
class Outline {
 public:
  // Borrows the graphs. `reference` is null, or has been paired with `tested`.
  Outline(const Graph& tested, const Graph* reference);

  // Each is followed by those inside it. The first is the root.
  const std::vector<Entry>& entries() const { return entries_; }
  // The tested node, or else the reference's; null for a pass.
  const Node* NodeOf(const Entry& entry) const;

  // What a link calls an entry: its node's name, after kReferencePrefix if only the reference has
  // it.
  std::string KeyOf(uint32_t id) const;
  std::optional<uint32_t> Find(std::string_view key) const;

 private:
  // Only their nodes and micro-steps are set.
  std::vector<Entry> ChildrenOf(const Entry& entry) const;
  void SetPasses(std::vector<Entry>& top) const;
  uint32_t Open(Entry entry, uint32_t parent);
  void Close(uint32_t id);
  void Add(const Entry& entry, uint32_t parent);

  const Graph& tested_;
  const Graph* const reference_;
  std::vector<Entry> entries_;
};

}  // namespace probe::graph
