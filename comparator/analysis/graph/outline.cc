#include "comparator/analysis/graph/outline.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace probe::graph {
namespace {

using Pass = Entry::Pass;

constexpr std::string_view kPassPrefix = "pass/";

bool SamePass(const Entry& a, const Entry& b) {
  return a.pass == b.pass && a.micro_step == b.micro_step;
}

}  // namespace

Outline::Outline(const Graph& tested, const Graph* reference)
    : tested_(tested), reference_(reference) {
  entries_.reserve(tested.size() + 16);
  entries_.push_back({.tested = kRoot, .reference = reference == nullptr ? kNoNode : kRoot});
  std::vector<Entry> top = ChildrenOf(entries_[0]);
  SetPasses(top);
  for (size_t first = 0, end = 0; first < top.size(); first = end) {
    while (end < top.size() && SamePass(top[first], top[end])) ++end;
    const Entry heading{.pass = top[first].pass, .micro_step = top[first].micro_step};
    const uint32_t parent = heading.pass == Pass::kNone ? 0 : Open(heading, 0);
    for (size_t i = first; i < end; ++i) {
      Entry entry = top[i];
      entry.pass = Pass::kNone;
      Add(entry, parent);
    }
    if (parent != 0) Close(parent);
  }
  entries_[0].end = entries_.size();
}

const Node* Outline::NodeOf(const Entry& entry) const {
  if (entry.tested != kNoNode) return &tested_[entry.tested];
  return entry.reference == kNoNode ? nullptr : &(*reference_)[entry.reference];
}

std::vector<Entry> Outline::ChildrenOf(const Entry& entry) const {
  // What only the reference has, by the tested node that it follows.
  absl::flat_hash_map<NodeId, std::vector<NodeId>> missing;
  if (entry.reference != kNoNode) {
    NodeId previous = kNoNode;
    for (const NodeId id : (*reference_)[entry.reference].children) {
      const NodeId partner = (*reference_)[id].partner;
      if (partner == kNoNode) {
        missing[previous].push_back(id);
      } else if (tested_[partner].parent == entry.tested) {
        previous = partner;
      }
    }
  }
  std::vector<Entry> children;
  const auto add_missing = [&](NodeId after) {
    const auto found = missing.find(after);
    if (found == missing.end()) return;
    for (const NodeId id : found->second) {
      children.push_back({.reference = id, .micro_step = (*reference_)[id].micro_step});
    }
  };
  add_missing(kNoNode);
  if (entry.tested == kNoNode) return children;
  for (const NodeId id : tested_[entry.tested].children) {
    const Node& node = tested_[id];
    children.push_back({.tested = id, .reference = node.partner, .micro_step = node.micro_step});
    add_missing(id);
  }
  return children;
}

void Outline::SetPasses(std::vector<Entry>& top) const {
  absl::flat_hash_set<const Node*> differentiated;
  for (const Entry& entry : top) {
    const Graph& graph = entry.tested != kNoNode ? tested_ : *reference_;
    const NodeId forward = NodeOf(entry)->forward;
    if (forward != kNoNode) differentiated.insert(&graph[forward]);
  }
  for (Entry& entry : top) {
    const Node& node = *NodeOf(entry);
    entry.pass = node.kind == Node::Kind::kGroup                      ? Pass::kNone
                 : node.backward || node.recomputed()                 ? Pass::kBackward
                 : node.is_module() || differentiated.contains(&node) ? Pass::kForward
                                                                      : Pass::kOther;
  }
  // Other calls go with the forward pass that they follow, or else with the pass that they lead to.
  const Entry none;
  for (size_t first = 0, end = 0; first < top.size(); first = std::max(end, first + 1)) {
    end = first;
    while (end < top.size() && top[end].pass == Pass::kOther) ++end;
    const bool follows = first > 0 && top[first - 1].pass == Pass::kForward;
    const Entry owner = follows ? top[first - 1] : end < top.size() ? top[end] : none;
    for (size_t i = first; i < end && owner.pass != Pass::kNone; ++i) {
      top[i].pass = owner.pass;
      top[i].micro_step = owner.micro_step;
    }
  }
}

uint32_t Outline::Open(Entry entry, uint32_t parent) {
  entry.parent = parent;
  entry.position = entries_[parent].children++;
  entry.depth = entries_[parent].depth + 1;
  if (const Node* node = NodeOf(entry)) entry.own = node->marks;
  entries_.push_back(entry);
  return entries_.size() - 1;
}

void Outline::Close(uint32_t id) {
  Entry& entry = entries_[id];
  entry.end = entries_.size();
  entries_[entry.parent].inside.Raise(entry.own);
  entries_[entry.parent].inside.Raise(entry.inside);
}

void Outline::Add(const Entry& entry, uint32_t parent) {
  const uint32_t id = Open(entry, parent);
  for (const Entry& child : ChildrenOf(entry)) Add(child, id);
  Close(id);
}

std::string Outline::KeyOf(uint32_t id) const {
  const Entry& entry = entries_[id];
  if (entry.pass != Pass::kNone) return absl::StrCat(kPassPrefix, entry.position);
  return absl::StrCat(entry.tested == kNoNode ? kReferencePrefix : "", NodeOf(entry)->name);
}

std::optional<uint32_t> Outline::Find(std::string_view key) const {
  const NodeId own = tested_.Find(key);
  NodeId other = kNoNode;
  uint32_t position = UINT32_MAX;
  if (own == kNoNode && reference_ != nullptr && absl::ConsumePrefix(&key, kReferencePrefix)) {
    other = reference_->Find(key);
  } else if (own == kNoNode &&
             !(absl::ConsumePrefix(&key, kPassPrefix) && absl::SimpleAtoi(key, &position))) {
    return std::nullopt;
  }
  for (uint32_t id = 1; id < entries_.size(); ++id) {
    const Entry& entry = entries_[id];
    if (own != kNoNode     ? entry.tested == own
        : other != kNoNode ? entry.reference == other
                           : entry.pass != Pass::kNone && entry.position == position) {
      return id;
    }
  }
  return std::nullopt;
}

}  // namespace probe::graph
