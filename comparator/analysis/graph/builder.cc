// BuildGraph: makes a node of each record, and of each call that only others' labels name.
#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "absl/status/status_macros.h"
#include "common/record/record.h"
#include "common/record/record_names.h"
#include "comparator/analysis/compare/records.h"
#include "comparator/analysis/diagnosis/exchange.h"
#include "comparator/analysis/graph/graph.h"
#include "comparator/analysis/graph/micro_steps.h"
#include "comparator/analysis/graph/nesting.h"
#include "comparator/rules/profile.h"

namespace probe::graph {
namespace {

using Kind = Node::Kind;

constexpr uint64_t kProgressRecords = 4096;

Kind KindOf(const v1::Call& call) {
  if (compare::IsOperator(call)) return Kind::kOperator;
  return call.kind() == v1::Call::KIND_MODULE                ? Kind::kModule
         : call.kind() == v1::Call::KIND_PARAMETER_GRADIENTS ? Kind::kGradients
         : call.kind() == v1::Call::KIND_SAVED               ? Kind::kSaved
                                                             : Kind::kApi;
}

Link LinkOf(const Exchange& exchange, uint32_t rank) {
  using Direction = Link::Direction;
  Link link{exchange.key, exchange.Word(), exchange.message(), Direction::kBoth, exchange.ranks};
  if (exchange.message()) {
    link.direction =
        exchange.kind == Exchange::Kind::kSend ? Direction::kSend : Direction::kReceive;
  } else if (exchange.root) {
    const bool spreads =
        exchange.kind == Exchange::Kind::kBroadcast || exchange.kind == Exchange::Kind::kScatter;
    link.direction = spreads == (exchange.root == rank) ? Direction::kSend : Direction::kReceive;
    if (exchange.root != rank) {
      link.ranks = std::make_shared<const std::vector<uint32_t>>(1, *exchange.root);
    }
  }
  return link;
}

class Builder {
 public:
  Builder(const Job& job, const SourceAttempt& attempt, CallCursor& cursor, Graph& graph)
      : level_(attempt.environment.level()),
        cursor_(cursor),
        exchanges_(job, attempt.rank),
        graph_(graph) {}

  absl::Status Add(const v1::Call& call) {
    const Kind kind = KindOf(call);
    // Until a gradient has come, the record only notes the parameters' place.
    if (kind == Kind::kGradients && call.tensors().empty()) return absl::OkStatus();
    const NodeId parent = kind == Kind::kGradients ? kNoNode : ParentOf(call);
    const NodeId id = NodeOf(call);
    Node& node = graph_[id];
    node.parent = parent;
    node.sequence = call.sequence();
    if (kind != Kind::kGradients) node.phase = call.phase();
    if (kind == Kind::kOperator && InDumpAt(level_, call)) graph_.Alias(RecordName(call), id);
    ABSL_ASSIGN_OR_RETURN(node.stack, StackOf(call));
    ABSL_ASSIGN_OR_RETURN(node.records.emplace_back(), graph_.spill.Put(call));

    const NonFiniteFlow flow = FlowOf(call);
    // What only moves values may be moving memory that nothing has written yet.
    const bool computes = kind != Kind::kApi && ValueRoleOf(call) == ValueRole::kComputes;
    node.marks.Raise({.overflow = flow.level, .nan = flow.gives_nan && computes});
    if (flow.enters && kind == Kind::kModule) given_non_finite_.insert(node.label);
    // The API is what people know the exchange by, and it holds a batch together.
    const bool in_api = kind == Kind::kOperator && parent != kNoNode &&
                        graph_[parent].label.starts_with("Distributed.");
    for (const Exchange& exchange : exchanges_.Read(call)) {
      graph_.links[in_api ? parent : id].push_back(LinkOf(exchange, graph_.rank));
    }
    if (kind != Kind::kGradients) NoteRunning(call, id);
    return absl::OkStatus();
  }

  void Finish() {
    NestModules(running_, /*containers=*/level_ != "L0" && level_ != "mix", graph_);
    NestTheRest(graph_);
    for (NodeId id = 1; id < graph_.size(); ++id) {
      Node& node = graph_[id];
      graph_[node.parent].children.push_back(id);
      // The record of a parameter's gradient does not show what that was made from.
      if (node.kind == Kind::kGradients && node.marks.overflow == Overflow::kCritical &&
          given_non_finite_.contains(node.label)) {
        node.marks.overflow = Overflow::kHigh;
      }
    }
    std::vector<uint64_t> beginnings(graph_.size());
    Order(kRoot, beginnings);
    NumberMicroSteps(graph_);
  }

 private:
  // A node that a label has made, or a new one.
  NodeId NodeOf(const v1::Call& call) {
    const Kind kind = KindOf(call);
    const std::string name = CallName(call);
    const bool backward = compare::IsGradient(call) ||
                          (kind == Kind::kOperator && call.phase() == v1::PHASE_BACKWARD);
    const auto ensure = [&](int count) {
      return graph_.Ensure(RepeatName(name, count), kind, call.op().name().text(),
                           call.op().index(), backward);
    };
    const NodeId first = ensure(1);
    const bool adds_up = kind == Kind::kGradients || (kind == Kind::kSaved && backward);
    return adds_up || graph_[first].sequence == 0 ? first : ensure(++repeats_[first] + 1);
  }

  NodeId Labelled(std::string name, Kind kind, const v1::Label& label, bool backward,
                  v1::Phase phase) {
    const NodeId id =
        graph_.Ensure(std::move(name), kind, label.name().text(), label.index(), backward);
    if (graph_[id].phase == v1::PHASE_UNSPECIFIED && id != kRoot) graph_[id].phase = phase;
    return id;
  }

  // The call's module, or the optimizer; or what only a dump's own name for it can say.
  NodeId PlaceOf(const v1::Call& call) {
    std::string name = ParentName(call, "mix");
    if (name.empty()) return kNoNode;
    if (!compare::IsOperator(call) && call.has_outer()) {
      if (v1::Call outer; ParseRecordName(name, outer)) {
        return Labelled(std::move(name), KindOf(outer), outer.op(), outer.gradient(),
                        outer.phase());
      }
    } else if (call.has_module()) {
      return Labelled(std::move(name), Kind::kModule, call.module(),
                      call.phase() == v1::PHASE_BACKWARD, call.phase());
    }
    v1::Label label;
    label.mutable_name()->set_text(name);
    return Labelled(std::move(name), Kind::kGroup, label, /*backward=*/false, call.phase());
  }

  NodeId ParentOf(const v1::Call& call) {
    place_ = PlaceOf(call);
    if (!compare::IsOperator(call)) return place_;
    NodeId parent = place_;
    const auto within = [&](std::string name, Kind kind, const v1::Label& label, bool backward) {
      const NodeId id = Labelled(std::move(name), kind, label, backward, call.phase());
      if (graph_[id].sequence == 0 && graph_[id].parent == kNoNode) graph_[id].parent = parent;
      parent = id;
    };
    if (call.has_api()) within(ApiName(call), Kind::kApi, call.api(), call.has_node());
    if (call.has_outer()) {
      v1::Call outer = call;
      *outer.mutable_op() = call.outer();
      within(CallName(outer), Kind::kOperator, call.outer(), call.phase() == v1::PHASE_BACKWARD);
    }
    return parent;
  }

  void NoteRunning(const v1::Call& call, NodeId id) {
    const auto note = [&](NodeId module) {
      // Recomputation outside a recomputed module names one that has long returned.
      const bool runs = module != kNoNode && graph_[module].is_module() &&
                        !graph_[module].backward &&
                        graph_[module].recomputed() == (call.phase() == v1::PHASE_RECOMPUTE);
      if (!runs) module = kRoot;
      if (running_.empty() || running_.back() != module) running_.push_back(module);
    };
    if (graph_[id].is_module()) note(id);
    note(place_);
  }

  absl::StatusOr<uint32_t> StackOf(const v1::Call& call) {
    // A dump's calls have no frame, so theirs go by content.
    if (const auto known = stacks_.find(call.frame()); known != stacks_.end()) return known->second;
    ABSL_ASSIGN_OR_RETURN(std::vector<v1::Frame> stack, cursor_.Stack(call));
    if (stack.empty()) return 0;
    uint64_t key = call.frame();
    for (size_t i = 0; i < stack.size() && call.frame() == 0; ++i) {
      key = absl::HashOf(key, stack[i].file().text(), stack[i].line(), stack[i].source().text());
    }
    const auto [entry, added] = stacks_.try_emplace(key, graph_.stacks.size());
    if (added) graph_.stacks.push_back(std::move(stack));
    return entry->second;
  }

  // Sorts the children by the first record in each. A dump lists gradients of parameters with the
  // forward call, so those come last.
  void Order(NodeId id, std::vector<uint64_t>& beginnings) {
    Node& node = graph_[id];
    const bool timed = node.sequence != 0 && node.kind != Kind::kGradients;
    beginnings[id] = timed ? node.sequence : UINT64_MAX;
    for (const NodeId child : node.children) {
      Order(child, beginnings);
      beginnings[id] = std::min(beginnings[id], beginnings[child]);
    }
    std::ranges::stable_sort(node.children, {}, [&](NodeId child) { return beginnings[child]; });
    if (node.sequence == 0 && node.kind == Kind::kApi && !node.children.empty()) {
      node.stack = graph_[node.children[0]].stack;
    }
  }

  const std::string level_;
  CallCursor& cursor_;
  ExchangeReader exchanges_;
  Graph& graph_;
  NodeId place_ = kNoNode;  // Of the call at hand.
  std::vector<NodeId> running_;
  absl::flat_hash_map<NodeId, int> repeats_;
  absl::flat_hash_map<uint64_t, uint32_t> stacks_;
  absl::flat_hash_set<std::string_view> given_non_finite_;  // Modules, forward or backward.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Graph>> BuildGraph(RunSource& source, const SourceAttempt& attempt,
                                                  uint64_t step,
                                                  absl::FunctionRef<bool(uint64_t)> go_on) {
  Job job;
  for (Job& candidate : JobsOf(source.attempts())) {
    const auto member = candidate.find(attempt.rank);
    if (member != candidate.end() && member->second == &attempt) job = std::move(candidate);
  }
  ABSL_ASSIGN_OR_RETURN(const auto cursor, source.Open(attempt, step));
  auto graph = std::make_unique<Graph>(attempt.rank, attempt.attempt, step);
  Builder builder(job, attempt, *cursor, *graph);
  v1::Call call;
  for (uint64_t read = 1;; ++read) {
    if (read % kProgressRecords == 0 && !go_on(read))
      return absl::CancelledError("nobody waits for the graph");
    ABSL_ASSIGN_OR_RETURN(const bool more, cursor->Next(call));
    if (!more) break;
    if (IsCall(call)) ABSL_RETURN_IF_ERROR(builder.Add(call));
  }
  builder.Finish();
  return graph;
}

}  // namespace probe::graph
