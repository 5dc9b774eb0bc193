#include "web/graphs.h"

#include <set>

#include "absl/hash/hash.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "comparator/analysis/diagnosis/jobs.h"
#include "comparator/analysis/graph/partners.h"
#include "web/completeness.h"
#include "web/step_verdicts.h"

namespace probe::ui {
namespace {

using graph::Graph;

constexpr size_t kMostNotes = 5;

std::string KeyOf(const Request& request, const auto&... parts) {
  const std::string run = request.Text("run"), reference = request.Text("reference");
  return absl::StrJoin(std::tuple(run.size(), run, reference.size(), reference,
                                  request.Text("fuzzy").empty(), parts...),
                       " ");
}

// As CompareSubjects, for the two that the request names.
absl::Status CompareNamed(const Request& request, v1::CompareOptions options,
                          std::vector<std::string>& problems, Reply<v1::CompareResponse> take) {
  ABSL_ASSIGN_OR_RETURN(const Subject tested, request.Run());
  ABSL_ASSIGN_OR_RETURN(const Subject reference, request.Run("reference"));
  options.set_fuzzy_match(!request.Text("fuzzy").empty());
  const auto warn = [&](const std::string& line) { problems.push_back(line); };
  return CompareSubjects({.warn = warn}, tested, reference, options, take);
}

absl::Status AddVerdicts(const Request& request, const Subject& subject, StepGraph& step) {
  if (!subject.has_verdicts()) return absl::OkStatus();
  Graph& graph = *step.tested;
  v1::Filter place;
  place.add_ranks(graph.rank);
  place.add_attempts(graph.attempt);
  place.add_steps(graph.step);
  // A summary of one step reads the whole run, so it is asked for only if the run has a gap.
  ABSL_ASSIGN_OR_RETURN(v1::GetSummaryResponse summary, VerdictSummary(subject, {}));
  if (!summary.completeness().gaps().empty()) {
    ABSL_ASSIGN_OR_RETURN(summary, VerdictSummary(subject, place));
  }
  step.completeness = summary.completeness();
  ABSL_ASSIGN_OR_RETURN(const StepVerdicts verdicts,
                        VerdictsOfStep(request, subject, graph.rank, graph.attempt, graph.step));
  for (graph::NodeId id = 0; id < graph.size(); ++id) {
    const auto found = verdicts.find(graph[id].sequence);
    if (found == verdicts.end()) continue;
    graph[id].marks.verdict = found->second;
    // A view computes nothing, and may be of memory that nothing has written yet.
    if (found->second == graph::Verdict::kView) graph[id].marks.nan = false;
  }
  return absl::OkStatus();
}

// What there is to choose among, and the part of the run that the graph needs.
struct Survey {
  std::set<uint32_t> ranks;
  std::set<uint64_t> steps;
  std::unique_ptr<RunSource> source;
};

absl::StatusOr<Survey> SurveyOf(const Subject& subject, const Graphs::RankStep& place,
                                const std::function<void(const std::string&)>& problem) {
  Survey survey;
  ABSL_ASSIGN_OR_RETURN(const auto listed, subject.connection.Attempts(subject.run));
  for (const auto& attempt : listed.attempts()) survey.ranks.insert(attempt.rank());
  v1::Filter filter;
  filter.add_ranks(place.rank);
  ABSL_ASSIGN_OR_RETURN(survey.source, subject.Open(filter, problem));
  bool dumped = false;
  for (const SourceAttempt& attempt : survey.source->attempts()) {
    survey.steps.insert(attempt.steps.begin(), attempt.steps.end());
    dumped |= attempt.environment.torch_version().empty();
  }
  if (!dumped || survey.steps.empty()) return survey;
  // A dump, imported or not, may name no groups, and its step is then linked by all its ranks.
  filter.clear_ranks();
  filter.add_steps(place.step.value_or(*survey.steps.begin()));
  ABSL_ASSIGN_OR_RETURN(survey.source, subject.Open(filter, problem));
  return survey;
}

// Sets the step's choices too, unless it has them.
absl::StatusOr<std::unique_ptr<Graph>> Build(const Request& request, const Subject& subject,
                                             const Graphs::RankStep& place, StepGraph& shown) {
  ABSL_ASSIGN_OR_RETURN(const Survey survey, SurveyOf(subject, place, [&](const std::string& line) {
                          if (shown.notes.size() < kMostNotes) shown.notes.push_back(line);
                        }));
  if (survey.steps.empty()) {
    return absl::NotFoundError(absl::StrCat(subject.name, " has no record on rank ", place.rank));
  }
  if (shown.ranks.empty()) {
    shown.ranks.assign(survey.ranks.begin(), survey.ranks.end());
    shown.steps.assign(survey.steps.begin(), survey.steps.end());
  }
  const uint64_t step = place.step.value_or(*survey.steps.begin());
  ABSL_ASSIGN_OR_RETURN(const SourceAttempt* attempt,
                        graph::AttemptWith(*survey.source, place.rank, step));
  for (const SourceAttempt& other : survey.source->attempts()) {
    if (other.rank == place.rank && other.attempt == place.attempt && HasStep(other, step)) {
      attempt = &other;
    }
  }
  if (!IsWhole(*attempt, step)) {
    shown.notes.push_back(absl::StrCat(
        subject.name,
        " may lack calls of this step: it is still going, lost some or chose among them"));
  }
  return graph::BuildGraph(*survey.source, *attempt, step,
                           [&](uint64_t) { return !request.Gone(); });
}

}  // namespace

absl::StatusOr<std::string> StampOf(const Subject& subject, bool verdicts) {
  ABSL_ASSIGN_OR_RETURN(const auto listed, subject.connection.Attempts(subject.run));
  uint64_t stamp = absl::HashOf(listed.SerializeAsString());
  if (verdicts && subject.has_verdicts()) {
    ABSL_ASSIGN_OR_RETURN(const auto summary, subject.connection.Summary(subject.run, {}));
    stamp = absl::HashOf(stamp, summary.completeness().gaps_size());
    for (const v1::Attempt& attempt : summary.attempts()) {
      const v1::Counts& n = attempt.counts();
      stamp = absl::HashOf(stamp, n.failed(), n.warned(), n.skipped(), n.pending());
    }
  }
  return absl::StrCat(stamp);
}

absl::StatusOr<std::shared_ptr<const Comparison>> Graphs::Compare(const Request& request,
                                                                  const std::string& stamp) {
  return comparisons_.Get(
      KeyOf(request, stamp), [&]() -> absl::StatusOr<Recent<Comparison>::Pointer> {
        auto comparison = std::make_shared<Comparison>();
        std::vector<std::string> problems;
        bool ended = false;
        ABSL_RETURN_IF_ERROR(
            CompareNamed(request, {}, problems, [&](const v1::CompareResponse& response) {
              if (response.has_place()) comparison->places.push_back(response.place());
              if (response.has_summary()) comparison->summary = response.summary();
              ended = response.has_summary();
              return !request.Gone();
            }));
        if (!ended || comparison->places.empty())
          return absl::CancelledError("the comparison ended early");
        AddProblems(problems, *comparison->summary.mutable_completeness());
        return comparison;
      });
}

absl::Status Graphs::AddReference(const Request& request, StepGraph& step) {
  ABSL_ASSIGN_OR_RETURN(const auto comparison, Compare(request, request.Text("compared")));
  const auto is_shown = [&](const v1::ComparedPlace& place) {
    return place.rank() == step.tested->rank && place.step() == step.tested->step;
  };
  const auto place = std::ranges::find_if(comparison->places, is_shown);
  if (place == comparison->places.end()) {
    return absl::NotFoundError(absl::StrCat("the reference has nothing to set beside step ",
                                            step.tested->step, " of rank ", step.tested->rank));
  }
  ABSL_ASSIGN_OR_RETURN(const Subject reference, request.Run("reference"));
  ABSL_ASSIGN_OR_RETURN(
      step.reference,
      Build(request, reference, {.rank = place->reference_rank(), .step = place->reference_step()},
            step));
  v1::CompareOptions options;
  options.set_rows(true);
  // What is new in a step depends on all ranks of those before it. The first can be compared alone.
  if (place->step() == comparison->places[0].step() && place->step() == place->reference_step() &&
      place->rank() == place->reference_rank()) {
    options.add_ranks(place->rank());
    options.add_steps(place->step());
  }
  bool inside = false, ended = false;
  absl::Status status;
  std::vector<std::string> told_before;
  status.Update(
      CompareNamed(request, options, told_before, [&](const v1::CompareResponse& response) {
        if (response.has_place()) ended = std::exchange(inside, is_shown(response.place()));
        for (int i = 0; inside && status.ok() && i < response.calls_size(); ++i) {
          status = graph::AddCompared(response.calls(i), *step.tested, *step.reference);
        }
        ended |= inside && response.has_summary();
        return !ended && status.ok() && !request.Gone();
      }));
  ABSL_RETURN_IF_ERROR(status);
  if (!ended) return absl::CancelledError("the comparison ended early");
  graph::PairTheRest(*step.tested, *step.reference);

  std::set<uint32_t> ranks;
  step.steps.clear();
  for (const v1::ComparedPlace& other : comparison->places) {
    ranks.insert(other.rank());
    if (other.rank() == place->rank()) step.steps.push_back(other.step());
  }
  step.ranks.assign(ranks.begin(), ranks.end());
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const StepGraph>> Graphs::Open(const Request& request,
                                                              const RankStep& place,
                                                              const std::string& stamp) {
  const auto text = [](const auto& number) { return number ? absl::StrCat(*number) : ""; };
  const std::string key = KeyOf(request, place.rank, text(place.attempt), text(place.step), stamp,
                                request.Text("compared"));
  return graphs_.Get(key, [&]() -> absl::StatusOr<Recent<StepGraph>::Pointer> {
    ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
    auto step = std::make_shared<StepGraph>();
    ABSL_ASSIGN_OR_RETURN(step->tested, Build(request, subject, place, *step));
    ABSL_RETURN_IF_ERROR(AddVerdicts(request, subject, *step));
    if (!request.Text("reference").empty()) ABSL_RETURN_IF_ERROR(AddReference(request, *step));
    step->outline.emplace(*step->tested, step->reference.get());
    return step;
  });
}

}  // namespace probe::ui
