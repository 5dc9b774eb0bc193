// The list of the records of one step, and the ranks and steps to choose it among.

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "cli/terminal/json_output.h"
#include "common/record/record.h"
#include "common/record/reported.h"
#include "web/recent.h"
#include "web/routes.h"
#include "web/step_verdicts.h"

namespace probe::ui {
namespace {

constexpr size_t kKeptSteps = 3;

// The processes, and the steps of the one that is asked for, or else of the first.
absl::StatusOr<Json> StepsRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const auto listed, subject.connection.Attempts(subject.run));
  std::vector<std::pair<uint32_t, uint32_t>> processes;
  for (const auto& one : listed.attempts()) processes.emplace_back(one.rank(), one.attempt());
  ABSL_ASSIGN_OR_RETURN(const uint64_t rank,
                        request.Number("rank", processes.empty() ? 0 : processes[0].first));
  ABSL_ASSIGN_OR_RETURN(const uint64_t attempt, request.Number("attempt", 0));
  v1::Filter filter;
  filter.add_ranks(rank);
  filter.add_attempts(attempt);
  ABSL_ASSIGN_OR_RETURN(const auto source, subject.Open(filter));
  return Json{{"processes", processes},
              {"rank", rank},
              {"attempt", attempt},
              {"steps",
               source->attempts().empty() ? std::vector<uint64_t>() : source->attempts()[0].steps}};
}

struct RecordRow {
  uint64_t sequence = 0;
  std::string name;
  std::string module;
  std::string tensor;  // The first that it gave.
  v1::Reported figures;
  bool non_finite = false;  // Anything that it gave.
  graph::Verdict verdict = graph::Verdict::kNone;
};

struct StepRows {
  std::vector<RecordRow> rows;
  std::vector<std::string> problems;
  uint64_t lost = 0;  // Calls and records.
};

RecordRow RowOfRecord(const v1::Call& call) {
  RecordRow row{.sequence = call.sequence(), .name = CallName(call), .module = ModuleName(call)};
  const auto look = [&](uint32_t position) {
    const v1::Tensor& tensor = call.tensors(position);
    v1::Reported figures = Report(tensor);
    row.non_finite |= !std::isfinite(figures.max()) || !std::isfinite(figures.min());
    if (!row.tensor.empty()) return;
    row.tensor = DescribeTensor(tensor.dtype(), tensor.shape());
    row.figures = std::move(figures);
  };
  for (const v1::Value& result : call.results()) ForEachTensor(result, look);
  for (const v1::Write& write : call.writes()) look(write.after());
  if (call.kind() != v1::Call::KIND_PARAMETER_GRADIENTS) return row;
  for (const v1::Argument& parameter : call.parameters()) ForEachTensor(parameter.value(), look);
  return row;
}

absl::StatusOr<StepRows> ReadStepRows(const Request& request, const Subject& subject,
                                      const v1::Filter& place) {
  constexpr size_t kListedProblems = 5;
  StepRows step;
  ABSL_ASSIGN_OR_RETURN(const auto source, subject.Open(place, [&](const std::string& problem) {
    if (step.problems.size() < kListedProblems) step.problems.push_back(problem);
  }));
  if (source->attempts().empty()) return step;
  for (const v1::Gap& gap : source->attempts()[0].gaps) {
    if (gap.step() != place.steps(0) || gap.reason() == v1::Gap::REASON_COMPILED_KERNEL) continue;
    step.lost += gap.calls() + gap.records();
  }
  if (source->attempts()[0].steps.empty()) return step;
  ABSL_ASSIGN_OR_RETURN(const auto cursor, source->Open(source->attempts()[0], place.steps(0)));
  for (v1::Call call;;) {
    ABSL_ASSIGN_OR_RETURN(const bool more, cursor->Next(call));
    if (!more) break;
    if (call.left_out() || call.kind() == v1::Call::KIND_MONITORING) continue;
    step.rows.push_back(RowOfRecord(call));
    if (step.rows.size() % 1000 == 0 && request.Gone()) return absl::CancelledError();
  }
  ABSL_ASSIGN_OR_RETURN(
      const StepVerdicts verdicts,
      VerdictsOfStep(request, subject, place.ranks(0), place.attempts(0), place.steps(0)));
  for (RecordRow& row : step.rows) {
    if (const auto found = verdicts.find(row.sequence); found != verdicts.end()) {
      row.verdict = found->second;
    }
  }
  return step;
}

// A step can only be read from its start, so the last few are kept while they are scrolled.
absl::StatusOr<Recent<StepRows>::Pointer> StepRowsOf(const Request& request, bool fresh,
                                                     Recent<StepRows>& recent) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const v1::Filter place, request.Filter());
  if (place.ranks_size() != 1 || place.attempts_size() != 1 || place.steps_size() != 1) {
    return absl::InvalidArgumentError("records are listed for one rank, attempt and step");
  }
  const std::string key =
      absl::StrCat(place.ranks(0), " ", place.attempts(0), " ", place.steps(0), " ", subject.name);
  if (fresh) recent.Forget(key);
  return recent.Get(key, [&]() -> absl::StatusOr<Recent<StepRows>::Pointer> {
    ABSL_ASSIGN_OR_RETURN(StepRows step, ReadStepRows(request, subject, place));
    return std::make_shared<const StepRows>(std::move(step));
  });
}

Json RecordJson(const RecordRow& row) {
  const v1::Reported& figures = row.figures;
  const auto figure = [](bool known, double value) { return known ? NumberJson(value) : Json(); };
  return {{"sequence", row.sequence},
          {"name", row.name},
          {"module", row.module},
          {"tensor", row.tensor},
          {"non_finite", row.non_finite},
          {"verdict", graph::WordOf(row.verdict)},
          {"checksum", figures.checksum()},
          {"min", figure(figures.has_min(), figures.min())},
          {"max", figure(figures.has_max(), figures.max())},
          {"mean", figure(figures.has_mean(), figures.mean())},
          {"norm", figure(figures.has_norm(), figures.norm())}};
}

absl::StatusOr<Json> RecordsRoute(const Request& request, Recent<StepRows>& recent) {
  ABSL_ASSIGN_OR_RETURN(const uint64_t skip, request.Number("skip", 0));
  ABSL_ASSIGN_OR_RETURN(const uint64_t count, request.Number("count", 0));
  ABSL_ASSIGN_OR_RETURN(const auto step, StepRowsOf(request, /*fresh=*/count == 0, recent));
  const std::string find = request.Text("find");
  const bool only_non_finite = request.Text("only") == "non_finite";
  ABSL_ASSIGN_OR_RETURN(const uint64_t chosen, request.Number("record", 0));
  Json rows = Json::array(), chosen_row;
  uint64_t total = 0;
  bool checksums = false;
  for (const RecordRow& row : step->rows) {
    if ((only_non_finite && !row.non_finite) || !(absl::StrContainsIgnoreCase(row.name, find) ||
                                                  absl::StrContainsIgnoreCase(row.module, find))) {
      continue;
    }
    if (row.sequence == chosen) chosen_row = total;
    checksums |= !row.figures.checksum().empty();
    if (total++ >= skip && rows.size() < std::min(count, kMaxListRows))
      rows.push_back(RecordJson(row));
  }
  return Json{
      {"total", total},         {"rows", std::move(rows)}, {"chosen_row", std::move(chosen_row)},
      {"checksums", checksums}, {"lost", step->lost},      {"problems", step->problems}};
}

}  // namespace

void AddRecordsRoutes(Routes& routes) {
  routes.Add("steps", StepsRoute);
  routes.Add("records", [recent = std::make_shared<Recent<StepRows>>(kKeptSteps)](
                            const Request& request) { return RecordsRoute(request, *recent); });
}

}  // namespace probe::ui
