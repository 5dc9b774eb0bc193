#include "web/graph_json.h"

#include <array>
#include <climits>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "cli/terminal/json_output.h"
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

Json MarksJson(const graph::Marks& marks) {
  return {{"verdict", WordOf(marks.verdict)},
          {"overflow", WordOf(marks.overflow)},
          {"difference", WordOf(marks.difference)},
          {"nan", marks.nan},
          {"error", marks.error}};
}

Json NodeJson(const Graph* graph, NodeId id) {
  if (id == kNoNode) return nullptr;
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
  return {{"name", node.name},
          {"label", node.label},
          {"index", node.index},
          {"kind", kKinds[static_cast<size_t>(node.kind)]},
          {"backward", node.backward},
          {"recomputed", node.recomputed()},
          {"sends", sends},
          {"receives", receives},
          {"collectives", collectives}};
}

Json SideJson(const Row::Side& side) {
  const v1::Reported& s = side.statistics();
  const auto number = [](bool known, double value) -> Json {
    if (!known) return nullptr;
    return std::isfinite(value) ? Json(value) : Json(PythonReal(value));
  };
  if (side.dtype() == "None") return {{"text", "None"}};
  const bool plain = side.dtype().starts_with("<class") || !side.text().empty();
  if (plain) return {{"text", s.has_max() ? Json(number(true, s.max())) : Json(side.text())}};
  return {{"dtype", side.dtype()},
          {"shape", side.shape()},
          {"min", number(s.has_min(), s.min())},
          {"max", number(s.has_max(), s.max())},
          {"mean", number(s.has_mean(), s.mean())},
          {"norm", number(s.has_norm(), s.norm())}};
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

Json ValuesJson(const v1::ComparedCall& call, std::string_view reference_name) {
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
  Json values = Json::array();
  for (const Row* row : rows) {
    std::string_view path = row->has_tested() ? row->tested().name() : row->reference().name();
    absl::ConsumePrefix(&path, row->has_tested() ? call.name() : reference_name);
    absl::ConsumePrefix(&path, ".");
    // A keyword's tensor has that name only if it has a file.
    const bool keyword = absl::ConsumePrefix(&path, "kwargs.");
    values.push_back({{"path", absl::StrCat(keyword ? "input." : "", path)},
                      {"tested", row->has_tested() ? SideJson(row->tested()) : Json()},
                      {"reference", row->has_reference() ? SideJson(row->reference()) : Json()},
                      {"difference", Word(row->agreement())},
                      {"error", graph::RelativeError(*row)},
                      {"remark", row->remark()}});
  }
  return values;
}

Json LinksJson(const Graph& graph, NodeId id) {
  Json links = Json::array();
  const auto found = graph.links.find(id);
  if (found == graph.links.end()) return links;
  constexpr std::array kDirections = {"to", "from", "with"};
  for (const graph::Link& link : found->second) {
    std::vector<uint32_t> peers = *link.ranks;
    std::erase(peers, graph.rank);
    const size_t all = peers.size();
    peers.resize(std::min(all, kMostPeers));
    links.push_back({{"word", link.word},
                     {"direction", kDirections[static_cast<size_t>(link.direction)]},
                     {"ranks", peers},
                     {"more", all - peers.size()},
                     {"known", !link.key.empty()}});
  }
  return links;
}

Json StackJson(const std::vector<v1::Frame>& stack) {
  Json frames = Json::array();
  const v1::Frame* own = OwnFrame(stack);
  for (const v1::Frame& frame : stack) {
    frames.push_back(
        {{"source", frame.has_file() ? absl::StrCat(frame.file().text(), ":", frame.line()) : ""},
         {"code", absl::StripAsciiWhitespace(frame.source().text())},
         {"own", &frame == own}});
  }
  return frames;
}

}  // namespace

Json RowJson(const StepGraph& step, uint32_t id) {
  constexpr std::array kPasses = {"", "forward", "backward", "other"};
  const std::vector<Entry>& entries = step.outline->entries();
  const Entry& entry = entries[id];
  return {{"id", id},
          {"key", step.outline->KeyOf(id)},
          {"end", entry.end},
          {"children", entry.children},
          {"depth", entry.depth},
          {"position", entry.position},
          {"siblings", entries[entry.parent].children},
          {"pass", kPasses[static_cast<size_t>(entry.pass)]},
          {"micro_step", entry.micro_step},
          {"tested", NodeJson(step.tested.get(), entry.tested)},
          {"reference", NodeJson(step.reference.get(), entry.reference)},
          {"own", MarksJson(entry.own)},
          {"inside", MarksJson(entry.inside)}};
}

absl::StatusOr<Json> DetailJson(const StepGraph& step, uint32_t id) {
  Json json = RowJson(step, id);
  const Entry& entry = step.outline->entries()[id];
  Json& around = json["around"] = Json::array();
  for (uint32_t outer = entry.parent; outer != 0; outer = step.outline->entries()[outer].parent) {
    around.insert(around.begin(), RowJson(step, outer));
  }
  if (entry.pass != Entry::Pass::kNone) return json;
  const bool tested = entry.tested != kNoNode;
  const Graph& graph = tested ? *step.tested : *step.reference;
  const NodeId node_id = tested ? entry.tested : entry.reference;
  const Node& node = graph[node_id];
  ABSL_ASSIGN_OR_RETURN(const v1::ComparedCall rows, RowsOf(graph, node_id, tested));
  const std::string_view reference_name = entry.reference == kNoNode || !tested
                                              ? std::string_view()
                                              : (*step.reference)[entry.reference].name;
  const bool judged = tested && node.marks.verdict != graph::Verdict::kNone;
  json["call"] = {
      {"phase", Word(node.phase)},
      {"recorded", node.sequence != 0},
      {"id",
       OrNull(judged ? absl::StrCat(graph.rank, ":", graph.attempt, ":", node.sequence) : "")},
      {"forward", OrNull(node.forward == kNoNode ? "" : graph[node.forward].name)},
      {"values", ValuesJson(rows, reference_name)},
      {"more_values", std::max<int64_t>(0, rows.rows_size() - int64_t{kMostValues})},
      {"links", tested ? LinksJson(graph, node_id) : Json::array()},
      {"stack", StackJson(graph.stacks[node.stack])}};
  return json;
}

}  // namespace probe::ui
