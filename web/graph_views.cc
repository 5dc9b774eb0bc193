#include "web/graph_views.h"

#include <array>
#include <climits>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "cli/terminal/views.h"
#include "common/base/text.h"
#include "common/record/value_text.h"

namespace probe::ui {
namespace {

using graph::Entry;
using graph::Graph;
using graph::kNoNode;
using graph::Node;
using graph::NodeId;
using Row = v1::ComparedRow;

// An optimizer's call may have thousands of each.
constexpr size_t kMostValues = 200;
constexpr size_t kMostPeers = 64;

void Describe(const graph::Marks& marks, view::Marks& out) {
  out.set_verdict(WordOf(marks.verdict));
  out.set_overflow(WordOf(marks.overflow));
  out.set_difference(WordOf(marks.difference));
  out.set_nan(marks.nan);
  out.set_error(marks.error);
}

void Describe(const Graph* graph, NodeId id, view::GraphNode& out) {
  constexpr std::array kKinds = {"group",    "module",    "container", "api",
                                 "operator", "gradients", "saved"};
  const Node& node = (*graph)[id];
  int sends = 0, receives = 0, collectives = 0;
  if (const auto links = graph->links.find(id); links != graph->links.end()) {
    for (const graph::Link& link : links->second) {
      ++(!link.message                                     ? collectives
         : link.direction == graph::Link::Direction::kSend ? sends
                                                           : receives);
    }
  }
  out.set_name(node.name);
  out.set_label(node.label);
  out.set_index(node.index);
  out.set_backward(node.backward);
  out.set_kind(kKinds[static_cast<size_t>(node.kind)]);
  out.set_recomputed(node.recomputed());
  out.set_sends(sends);
  out.set_receives(receives);
  out.set_collectives(collectives);
}

void Describe(const Row::Side& side, view::Side& out) {
  if (side.dtype() == "None") return out.set_text("None");
  if (side.dtype().starts_with("<class") || !side.text().empty()) {
    return side.statistics().has_max() ? out.set_number(side.statistics().max())
                                       : out.set_text(side.text());
  }
  out.set_dtype(side.dtype());
  out.set_shape(side.shape());
  *out.mutable_figures() = ViewOf(side.statistics());
}

// The comparison's rows if it has any, and else those of the one record.
absl::StatusOr<v1::ComparedCall> RowsOf(const Graph& graph, NodeId id, bool tested) {
  v1::ComparedCall call;
  if (graph[id].rows.size > 0) {
    ABSL_RETURN_IF_ERROR(graph.spill.Get(graph[id].rows, call));
    return call;
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<compare::Leaf> leaves, graph.Values(id));
  for (const compare::Leaf& leaf : leaves) {
    Row& row = *call.add_rows();
    compare::Describe("", leaf, tested ? *row.mutable_tested() : *row.mutable_reference());
  }
  return call;
}

void AddValues(const v1::ComparedCall& call, std::string_view reference_name,
               view::Detail::Call& out) {
  std::vector<const Row*> rows;
  for (const Row& row : call.rows()) {
    if (!(row.has_tested() ? row.tested() : row.reference()).dtype().empty()) rows.push_back(&row);
  }
  // Where a difference begins comes first, and of too many the worst are kept.
  const auto weight = [many = rows.size() > kMostValues](const Row* row) {
    return row->agreement() == v1::AGREEMENT_INTRODUCED ? INT_MAX
           : many                                       ? int{row->agreement()}
                                                        : 0;
  };
  std::ranges::stable_sort(rows, std::greater(), weight);
  rows.resize(std::min(rows.size(), kMostValues));
  for (const Row* row : rows) {
    std::string_view path = row->has_tested() ? row->tested().name() : row->reference().name();
    absl::ConsumePrefix(&path, row->has_tested() ? call.name() : reference_name);
    absl::ConsumePrefix(&path, ".");
    // A keyword's tensor has that name only if it has a file.
    const bool keyword = absl::ConsumePrefix(&path, "kwargs.");
    view::Value& value = *out.add_values();
    value.set_path(absl::StrCat(keyword ? "input." : "", path));
    value.set_difference(row->agreement());
    value.set_error(graph::RelativeError(*row));
    value.set_remark(row->remark());
    if (row->has_tested()) Describe(row->tested(), *value.mutable_tested());
    if (row->has_reference()) Describe(row->reference(), *value.mutable_reference());
  }
  out.set_more_values(std::max<int64_t>(0, call.rows_size() - int64_t{kMostValues}));
}

void AddLinks(const Graph& graph, NodeId id, view::Detail::Call& out) {
  const auto found = graph.links.find(id);
  if (found == graph.links.end()) return;
  constexpr std::array kDirections = {"to", "from", "with"};
  for (const graph::Link& link : found->second) {
    std::vector<uint32_t> peers = *link.ranks;
    std::erase(peers, graph.rank);
    const size_t all = peers.size();
    peers.resize(std::min(all, kMostPeers));
    view::Exchange& exchange = *out.add_links();
    exchange.set_word(link.word);
    exchange.set_direction(kDirections[static_cast<size_t>(link.direction)]);
    exchange.set_more(all - peers.size());
    exchange.set_known(!link.key.empty());
    Assign(exchange.mutable_ranks(), peers);
  }
}

void AddStack(const std::vector<v1::Frame>& stack, view::Detail::Call& out) {
  const v1::Frame* own = OwnFrame(stack);
  for (const v1::Frame& frame : stack) {
    view::Detail::Frame& row = *out.add_stack();
    if (frame.has_file()) row.set_source(absl::StrCat(frame.file().text(), ":", frame.line()));
    row.set_code(absl::StripAsciiWhitespace(frame.source().text()));
    row.set_own(&frame == own);
  }
}

}  // namespace

view::Branch BranchView(const StepGraph& step, uint32_t id) {
  const Entry& entry = step.outline->entries()[id];
  view::Branch out;
  out.set_id(id);
  out.set_end(entry.end);
  out.set_children(entry.children);
  return out;
}

view::Entry EntryView(const StepGraph& step, uint32_t id) {
  constexpr std::array kPasses = {"", "forward", "backward", "other"};
  const std::vector<Entry>& entries = step.outline->entries();
  const Entry& entry = entries[id];
  view::Entry out;
  *out.mutable_branch() = BranchView(step, id);
  out.set_depth(entry.depth);
  out.set_position(entry.position);
  out.set_micro_step(entry.micro_step);
  out.set_key(step.outline->KeyOf(id));
  out.set_siblings(entries[entry.parent].children);
  out.set_pass(kPasses[static_cast<size_t>(entry.pass)]);
  if (entry.tested != kNoNode) Describe(step.tested.get(), entry.tested, *out.mutable_tested());
  if (entry.reference != kNoNode) {
    Describe(step.reference.get(), entry.reference, *out.mutable_reference());
  }
  Describe(entry.own, *out.mutable_own());
  Describe(entry.inside, *out.mutable_inside());
  return out;
}

absl::StatusOr<view::Detail> DetailView(const StepGraph& step, uint32_t id) {
  view::Detail out;
  *out.mutable_entry() = EntryView(step, id);
  const Entry& entry = step.outline->entries()[id];
  for (uint32_t outer = entry.parent; outer != 0; outer = step.outline->entries()[outer].parent) {
    *out.add_around() = EntryView(step, outer);
  }
  std::reverse(out.mutable_around()->pointer_begin(), out.mutable_around()->pointer_end());
  if (entry.pass != Entry::Pass::kNone) return out;

  const bool tested = entry.tested != kNoNode;
  const Graph& graph = tested ? *step.tested : *step.reference;
  const NodeId node_id = tested ? entry.tested : entry.reference;
  const Node& node = graph[node_id];
  ABSL_ASSIGN_OR_RETURN(const v1::ComparedCall rows, RowsOf(graph, node_id, tested));
  const std::string_view reference_name = entry.reference == kNoNode || !tested
                                              ? std::string_view()
                                              : (*step.reference)[entry.reference].name;
  const bool judged = tested && node.marks.verdict != graph::Verdict::kNone;
  view::Detail::Call& call = *out.mutable_call();
  call.set_phase(node.phase);
  call.set_recorded(node.sequence != 0);
  if (judged) call.set_id(absl::StrCat(graph.rank, ":", graph.attempt, ":", node.sequence));
  if (node.forward != kNoNode) call.set_forward(graph[node.forward].name);
  AddValues(rows, reference_name, call);
  if (tested) AddLinks(graph, node_id, call);
  AddStack(graph.stacks[node.stack], call);
  return out;
}

}  // namespace probe::ui
