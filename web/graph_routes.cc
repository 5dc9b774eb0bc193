// The model graph, and two runs side by side.
//
// "graph" builds one step of one rank. The page passes its answer's `place` on to the routes that
// read it, with the ids of the entries that it has opened in "open". Those decide which entries are
// rows, so the page holds only the rows in sight.

#include <map>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cli/terminal/comparison_report.h"
#include "cli/terminal/output.h"
#include "common/base/text.h"
#include "web/completeness.h"
#include "web/graph_views.h"

namespace probe::ui {
namespace {

using graph::Entry;
using graph::kNoNode;
using Opened = absl::flat_hash_set<uint32_t>;
using StepPointer = std::shared_ptr<const StepGraph>;

constexpr size_t kMostChoices = 1000;

absl::StatusOr<std::optional<uint32_t>> SmallNumber(const Request& request,
                                                    const std::string& key) {
  if (request.Text(key).empty()) return std::nullopt;
  ABSL_ASSIGN_OR_RETURN(const uint64_t number, request.Number(key));
  if (number > UINT32_MAX) return absl::InvalidArgumentError(key + " is too large");
  return number;
}

// Without a rank, the place of the worst failure, or else the first rank.
absl::StatusOr<Graphs::RankStep> PlaceOf(const Request& request) {
  Graphs::RankStep place;
  ABSL_ASSIGN_OR_RETURN(const std::optional<uint32_t> rank, SmallNumber(request, "rank"));
  ABSL_ASSIGN_OR_RETURN(place.attempt, SmallNumber(request, "attempt"));
  if (!request.Text("step").empty()) {
    ABSL_ASSIGN_OR_RETURN(place.step, request.Number("step"));
  }
  place.rank = rank.value_or(0);
  if (rank) return place;
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const auto listed, subject.connection.Attempts(subject.run));
  if (!listed.attempts().empty()) place.rank = listed.attempts(0).rank();
  if (place.step || !subject.has_verdicts()) return place;
  ABSL_ASSIGN_OR_RETURN(const auto summary, subject.connection.Summary(subject.run, {}));
  if (summary.findings().empty()) return place;
  const v1::Result& first = summary.findings(0).first();
  return Graphs::RankStep{first.id().rank(), first.id().attempt(), first.step()};
}

// Ids mean nothing in a graph that had to be built again and has grown.
absl::StatusOr<StepPointer> Reopen(Graphs& graphs, const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Graphs::RankStep place, PlaceOf(request));
  ABSL_ASSIGN_OR_RETURN(const uint64_t size, request.Number("size"));
  ABSL_ASSIGN_OR_RETURN(StepPointer step, graphs.Open(request, place, request.Text("stamp")));
  if (step->outline->entries().size() == size) return step;
  return absl::FailedPreconditionError("the step has changed since it was shown; reload the page");
}

absl::StatusOr<Opened> OpenedOf(const Request& request) {
  Opened opened;
  const std::string list = request.Text("open");
  for (const std::string_view text : absl::StrSplit(list, ',', absl::SkipEmpty())) {
    uint32_t id = 0;
    if (!absl::SimpleAtoi(text, &id))
      return absl::InvalidArgumentError("open must be a list of ids");
    opened.insert(id);
  }
  return opened;
}

// Visits each row's number, its entry's id and its parent's row, or -1, until `visit` returns
// false.
void ForEachRow(const std::vector<Entry>& entries, const Opened& opened,
                absl::FunctionRef<bool(int64_t, uint32_t, int64_t)> visit) {
  std::vector<int64_t> rows_by_depth = {-1};
  int64_t row = 0;
  for (uint32_t id = 1; id < entries.size(); ++row) {
    const Entry& entry = entries[id];
    rows_by_depth.resize(entry.depth);
    if (!visit(row, id, rows_by_depth.back())) return;
    rows_by_depth.push_back(row);
    id = entry.children > 0 && opened.contains(id) ? id + 1 : entry.end;
  }
}

// Those around the chosen one, of a long list.
template <typename Number>
std::vector<Number> Choices(const std::vector<Number>& numbers, uint64_t chosen) {
  const size_t at = std::ranges::lower_bound(numbers, chosen) - numbers.begin();
  const size_t first = at - std::min(at, kMostChoices / 2);
  return std::vector(numbers.begin() + first,
                     numbers.begin() + std::min(numbers.size(), first + kMostChoices));
}

std::array<std::string_view, 4> WordsOf(const graph::Marks& marks) {
  return {WordOf(marks.verdict), WordOf(marks.overflow), WordOf(marks.difference),
          marks.nan ? "nan" : ""};
}

absl::StatusOr<view::Graph> GraphRoute(Graphs& graphs, const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const Graphs::RankStep place, PlaceOf(request));
  ABSL_ASSIGN_OR_RETURN(const std::string stamp, StampOf(subject, /*verdicts=*/true));
  ABSL_ASSIGN_OR_RETURN(const StepPointer step, graphs.Open(request, place, stamp));
  const std::vector<Entry>& entries = step->outline->entries();
  const graph::Graph& graph = *step->tested;
  std::map<std::string_view, uint64_t> counts;
  for (const Entry& entry : entries) {
    for (const std::string_view word : WordsOf(entry.own)) {
      if (!word.empty()) ++counts[word];
    }
  }
  view::Graph out;
  for (const auto& [word, count] : counts) (*out.mutable_marks())[word] = count;
  view::Graph::Place& named = *out.mutable_place();
  named.set_rank(place.rank);
  if (place.attempt) named.set_attempt(*place.attempt);
  if (place.step) named.set_step(*place.step);
  named.set_stamp(stamp);
  named.set_size(entries.size());
  out.set_rank(graph.rank);
  out.set_step(graph.step);
  out.set_micro_steps(graph.micro_steps);
  out.set_inferred(graph.inferred);
  out.set_rows(entries[0].children);
  out.set_nodes(graph.size() - 1);
  Assign(out.mutable_ranks(), Choices(step->ranks, graph.rank));
  Assign(out.mutable_steps(), Choices(step->steps, graph.step));
  Assign(out.mutable_notes(), step->notes);
  *out.mutable_completeness() = ViewOf(step->completeness, counts.contains("fail"));
  return out;
}

absl::StatusOr<view::GraphRows> RowsRoute(Graphs& graphs, const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const StepPointer step, Reopen(graphs, request));
  ABSL_ASSIGN_OR_RETURN(const Opened opened, OpenedOf(request));
  ABSL_ASSIGN_OR_RETURN(const uint64_t offset, request.Number("offset"));
  ABSL_ASSIGN_OR_RETURN(const uint64_t count, request.Number("count"));
  view::GraphRows out;
  ForEachRow(step->outline->entries(), opened, [&](int64_t row, uint32_t id, int64_t parent) {
    if (std::cmp_less(row, offset)) return true;
    if (std::cmp_greater_equal(out.rows_size(), std::min(count, kMaxListRows))) return false;
    view::GraphRows::Row& added = *out.add_rows();
    *added.mutable_entry() = EntryView(*step, id);
    added.set_parent_row(parent);
    return true;
  });
  return out;
}

absl::StatusOr<view::Detail> DetailRoute(Graphs& graphs, const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const StepPointer step, Reopen(graphs, request));
  ABSL_ASSIGN_OR_RETURN(const Opened opened, OpenedOf(request));
  ABSL_ASSIGN_OR_RETURN(const uint64_t wanted, request.Number("row"));
  uint32_t found = 0;
  ForEachRow(step->outline->entries(), opened, [&](int64_t row, uint32_t id, int64_t) {
    if (std::cmp_equal(row, wanted)) found = id;
    return found == 0;
  });
  if (found == 0) return absl::NotFoundError("the graph has no such row");
  ABSL_ASSIGN_OR_RETURN(view::Detail detail, DetailView(*step, found));
  const graph::Verdict verdict = step->outline->entries()[found].own.verdict;
  if (step->outline->entries()[found].tested == kNoNode || verdict == graph::Verdict::kNone ||
      verdict == graph::Verdict::kPass) {
    return detail;
  }
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  const std::optional<v1::CallId> id = ParseId(detail.call().id());
  // The rest is worth showing while the server is away.
  if (const auto call = subject.connection.Call(subject.run, id.value_or(v1::CallId()));
      call.ok()) {
    detail.mutable_call()->set_reason(call->result().verdict().reason());
  }
  return detail;
}

// The entry that takes part in the "link"-th exchange of "peer_node" on rank "peer".
absl::StatusOr<std::optional<uint32_t>> FindPartner(Graphs& graphs, const Request& request,
                                                    const StepGraph& step) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<uint32_t> peer, SmallNumber(request, "peer"));
  ABSL_ASSIGN_OR_RETURN(const uint64_t number, request.Number("link", 0));
  ABSL_ASSIGN_OR_RETURN(const StepPointer theirs,
                        graphs.Open(request, {.rank = peer.value_or(0), .step = step.tested->step},
                                    request.Text("stamp")));
  const auto links = theirs->tested->links.find(theirs->tested->Find(request.Text("peer_node")));
  if (links == theirs->tested->links.end() || number >= links->second.size()) return std::nullopt;
  const std::string& key = links->second[number].key;
  for (const auto& [id, own] : step.tested->links) {
    if (!key.empty() && std::ranges::count(own, key, &graph::Link::key) > 0) {
      return step.outline->Find((*step.tested)[id].name);
    }
  }
  return std::nullopt;
}

// The match of "text" and "mark" that follows the entry "after", or with "back" precedes it, going
// round at the end.
absl::StatusOr<std::optional<uint32_t>> Search(const Request& request, const StepGraph& step,
                                               view::GraphSearch::Found& answer) {
  const std::string text = request.Text("text"), mark = request.Text("mark");
  ABSL_ASSIGN_OR_RETURN(const uint64_t after, request.Number("after", 0));
  const std::vector<Entry>& entries = step.outline->entries();
  const auto named = [&](const graph::Graph* graph, graph::NodeId id) {
    return id != kNoNode && (absl::StrContainsIgnoreCase((*graph)[id].name, text) ||
                             absl::StrContainsIgnoreCase((*graph)[id].label, text));
  };
  std::vector<uint32_t> matches;
  for (uint32_t id = 1; id < entries.size(); ++id) {
    const Entry& entry = entries[id];
    if ((mark.empty() || std::ranges::count(WordsOf(entry.own), mark) > 0) &&
        (named(step.tested.get(), entry.tested) || named(step.reference.get(), entry.reference))) {
      matches.push_back(id);
    }
  }
  if (matches.empty()) return std::nullopt;
  const size_t at =
      request.Text("back").empty()
          ? std::ranges::upper_bound(matches, after) - matches.begin()
          : std::ranges::lower_bound(matches, after) - matches.begin() + matches.size() - 1;
  answer.set_match(at % matches.size() + 1);
  answer.set_matches(matches.size());
  return matches[at % matches.size()];
}

absl::StatusOr<view::GraphSearch> FindRoute(Graphs& graphs, const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const StepPointer step, Reopen(graphs, request));
  ABSL_ASSIGN_OR_RETURN(Opened opened, OpenedOf(request));
  view::GraphSearch::Found answer;
  std::optional<uint32_t> found;
  if (!request.Text("node").empty()) {
    found = step->outline->Find(request.Text("node"));
  } else if (!request.Text("peer_node").empty()) {
    ABSL_ASSIGN_OR_RETURN(found, FindPartner(graphs, request, *step));
  } else {
    ABSL_ASSIGN_OR_RETURN(found, Search(request, *step, answer));
  }
  view::GraphSearch out;
  if (!found) return out;
  const std::vector<Entry>& entries = step->outline->entries();
  for (uint32_t id = entries[*found].parent; id != 0; id = entries[id].parent) {
    opened.insert(id);
    *answer.add_around() = BranchView(*step, id);
  }
  ForEachRow(entries, opened, [&](int64_t row, uint32_t id, int64_t) {
    if (id == *found) answer.set_row(row);
    return id != *found;
  });
  answer.set_id(*found);
  *out.mutable_found() = std::move(answer);
  return out;
}

absl::StatusOr<view::Comparison> ComparisonRoute(Graphs& graphs, const Request& request) {
  std::string stamp;
  v1::Completeness completeness;
  for (const auto& [key, whose] :
       {std::pair("run", "the tested run"), {"reference", "the reference"}}) {
    ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run(key));
    ABSL_RETURN_IF_ERROR(AddJobGaps(subject, whose, completeness));
    ABSL_ASSIGN_OR_RETURN(const std::string part, StampOf(subject, /*verdicts=*/false));
    absl::StrAppend(&stamp, part, "-");
  }
  ABSL_ASSIGN_OR_RETURN(const auto comparison, graphs.Compare(request, stamp));
  const v1::CompareSummary& summary = comparison->summary;
  AddGapsOf("", summary.completeness(), completeness);
  view::Comparison out;
  const auto describe = [](const v1::Divergence& finding, view::Comparison::Finding& row) {
    const bool missing = finding.cause() == v1::Divergence::CAUSE_MISSING_CALL;
    row.set_headline(Headline(finding));
    // A finding about a weight or a gradient by name has no call.
    if (!finding.op().empty())
      row.set_node(absl::StrCat(missing ? graph::kReferencePrefix : "", finding.name()));
    row.set_name(finding.name());
    row.set_rank(finding.rank());
    row.set_step(finding.step());
    row.set_reason(finding.reason());
    row.set_calls(finding.calls());
  };
  for (const v1::Divergence& finding : summary.divergences())
    describe(finding, *out.add_findings());
  for (const v1::Divergence& note : summary.harmless()) describe(note, *out.add_harmless());
  out.set_agreement(AgreementText(summary));
  for (const std::string& line : ComparisonFigures(summary)) out.add_figures(line);
  for (const v1::CompareSummary::Setting& setting : summary.settings()) {
    view::Comparison::Setting& row = *out.add_settings();
    row.set_name(setting.name());
    row.set_tested(setting.tested());
    row.set_reference(setting.reference());
  }
  out.set_compared(stamp);
  out.set_mode(Word(summary.mode()));
  out.set_ranks(summary.ranks());
  out.set_steps(summary.steps());
  out.set_rank(comparison->places[0].rank());
  out.set_step(comparison->places[0].step());
  *out.mutable_completeness() = ViewOf(completeness, !summary.divergences().empty());
  return out;
}

}  // namespace

void AddGraphRoutes(Routes& routes) {
  const auto add = [&, graphs = std::make_shared<Graphs>()](auto route) {
    routes.Add([graphs, route](const Request& request) { return route(*graphs, request); });
  };
  add(GraphRoute);
  add(RowsRoute);
  add(DetailRoute);
  add(FindRoute);
  add(ComparisonRoute);
}

}  // namespace probe::ui
