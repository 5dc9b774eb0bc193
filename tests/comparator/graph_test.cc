// The rules of docs/graph.md: how calls nest, which micro-step each is in, and their overflow
// levels.
#include "comparator/analysis/graph/graph.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tests/comparator/run_in_memory.h"

namespace probe::graph {
namespace {

// Builds the graph of a step that is written as words, one for each operator. "a.b.Linear:1" is an
// operator in call 1 of that module. "<" before it means its backward call, and "~" its
// recomputation. "loss" is the operator with which autograd begins a backward pass.
std::unique_ptr<Graph> GraphOf(std::string_view step) {
  std::vector<v1::Call> calls;
  for (std::string_view word : absl::StrSplit(step, ' ')) {
    if (word == "loss") {
      calls.push_back(NamedCall("aten::ones_like", "phase: PHASE_FORWARD"));
      continue;
    }
    const char* phase = absl::ConsumePrefix(&word, "<")   ? "BACKWARD"
                        : absl::ConsumePrefix(&word, "~") ? "RECOMPUTE"
                                                          : "FORWARD";
    const std::pair<std::string, std::string> parts = absl::StrSplit(word, ':');
    calls.push_back(
        NamedCall("aten::mm",
                  absl::StrFormat("phase: PHASE_%s module { name { text: '%s' } index: %s }", phase,
                                  parts.first, parts.second.empty() ? "0" : parts.second)));
  }
  RunInMemory run(calls);
  return *BuildGraph(run, run.attempts()[0], 0, [](uint64_t) { return true; });
}

// The modules inside a node by their paths, marked as above, each with its own in brackets.
std::string Outline(const Graph& graph, NodeId id = kRoot) {
  std::vector<std::string> parts;
  for (const NodeId child : graph[id].children) {
    const Node& node = graph[child];
    if (!node.is_module()) continue;
    const std::string inner = Outline(graph, child);
    parts.push_back(absl::StrCat(node.backward ? "<" : "", node.recomputed() ? "~" : "",
                                 node.path(), inner.empty() ? "" : "(" + inner + ")"));
  }
  return absl::StrJoin(parts, " ");
}

TEST(Graph, NestsModulesThatHaveNoRecordByPathAndTime) {
  const struct {
    const char* what;
    const char* step;
    const char* outline;
  } cases[] = {
      {"siblings", "a.Linear b.Linear", "a b"},
      {"a parent that computes too", "m.Block m.a.Linear m.Block", "m(m.a)"},
      {"a parent that computes last", "m.a.Linear m.Block", "m(m.a)"},
      {"a parent that only calls others", "m.a.Linear m.b.Linear", "m(m.a m.b)"},
      {"such a parent, called twice", "m.a.Linear m.b.Linear m.a.Linear:1 m.b.Linear:1",
       "m(m.a m.b) m(m.a m.b)"},
      {"a child that is called twice", "m.Block m.a.Linear m.a.Linear:1 m.Block", "m(m.a m.a)"},
      {"a path that only begins alike", "m.Block mlp.Linear", "m mlp"},
      {"a module that is called by one that does not own it", "a.Block b.Linear a.Block", "a(b)"},
      {"backward calls", "m.a.Linear m.b.Linear <m.b.Linear <m.a.Linear",
       "m(m.a m.b) <m(<m.b <m.a)"},
      {"recomputation", "a.Linear b.Linear <b.Linear ~a.Linear:1 <a.Linear", "a b <b <a(~a)"},
  };
  for (const auto& [what, step, outline] : cases) {
    EXPECT_EQ(Outline(*GraphOf(step)), outline) << what;
  }
}

TEST(Graph, AMicroStepIsOneBackwardPassAndWhatItGoesThrough) {
  const struct {
    const char* what;
    const char* step;
    const char* micro_steps;  // Of each of the root's modules.
  } cases[] = {
      {"no backward pass", "a.L a.L:1", "00"},
      {"accumulation", "a.L loss <a.L a.L:1 loss <a.L:1", "0011"},
      {"GPipe", "a.L a.L:1 loss <a.L loss <a.L:1", "0101"},
      {"GPipe, last first", "a.L a.L:1 loss <a.L:1 loss <a.L", "0110"},
      {"one forward, one backward", "a.L a.L:1 loss <a.L a.L:2 loss <a.L:1 loss <a.L:2", "010212"},
      {"a recurrent cell", "a.L a.L:1 a.L:2 loss <a.L:2 <a.L:1 <a.L", "000000"},
      {"a shared module", "a.L b.L a.L:1 loss <a.L:1 <b.L <a.L", "000000"},
      {"evaluation before training", "a.L a.L:1 loss <a.L:1", "000"},
  };
  for (const auto& [what, step, micro_steps] : cases) {
    const std::unique_ptr<Graph> built = GraphOf(step);
    const Graph& graph = *built;
    std::string found;
    for (const NodeId id : graph[kRoot].children) {
      if (graph[id].is_module()) absl::StrAppend(&found, graph[id].micro_step);
    }
    EXPECT_EQ(found, micro_steps) << what;
  }
}

TEST(Graph, AnOverflowLevelSaysWhatACallDidWithNonFiniteValues) {
  const Floats fine = {1, 2}, nan = {NAN, 2}, inf = {INFINITY, 2};
  const struct {
    const char* what;
    v1::Call call;
    Overflow level;
  } cases[] = {
      {"finite values", CallOn("aten::exp", {fine}, {fine}), Overflow::kNone},
      {"it makes a NaN", CallOn("aten::log", {fine}, {nan}), Overflow::kCritical},
      {"it makes an infinity", CallOn("aten::exp", {fine}, {inf}), Overflow::kCritical},
      {"it passes one on", CallOn("aten::exp", {nan}, {nan}), Overflow::kHigh},
      {"it is given one as a number",
       CallOn("aten::add.Scalar", {fine}, {inf}, "arguments { value { real: inf } }"),
       Overflow::kHigh},
      {"its norm grows 200 times", CallOn("aten::exp", {fine}, {{200, 400}}), Overflow::kHigh},
      {"its norm grows 50 times", CallOn("aten::exp", {fine}, {{50, 100}}), Overflow::kNone},
      {"it makes one finite", CallOn("aten::tanh", {inf}, {fine}), Overflow::kMedium},
      {"unwritten memory", CallOn("aten::empty.memory_format", {}, {nan}), Overflow::kNone},
      {"what a copy overwrites", CallOn("aten::copy_", {nan, fine}, {fine}), Overflow::kNone},
  };
  for (const auto& [what, call, level] : cases) EXPECT_EQ(FlowOf(call).level, level) << what;
}

TEST(Graph, NeitherAViewNorAPassHidesAGap) {
  const auto mark = [](const char* verdict, bool gap = false) {
    return Marks{.verdict = VerdictOf(FromText<v1::Verdict>(verdict), gap)};
  };
  const Marks view = mark("outcome: OUTCOME_PASS view: true"), pass = mark("outcome: OUTCOME_PASS");
  const Marks skip = mark("outcome: OUTCOME_SKIP"), gap = mark("outcome: OUTCOME_SKIP", true);
  const struct {
    Marks one, other;
    const char* together;
  } cases[] = {{view, view, "view"},        {view, skip, "skip"},
               {pass, skip, "pass"},        {pass, gap, "gap"},
               {pass, mark(""), "pending"}, {gap, mark("outcome: OUTCOME_FAIL"), "fail"}};
  for (auto [one, other, together] : cases) {
    one.Raise(other);
    EXPECT_EQ(WordOf(one.verdict), together);
  }
}

}  // namespace
}  // namespace probe::graph
