// Stretches of the two long lists: a run's verdicts, and the records of one step.

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "cli/json_output.h"
#include "cli/ui/browse.h"
#include "cli/ui/recent.h"
#include "cli/ui/routes.h"
#include "common/dump/dump_folders.h"
#include "common/dump/reported.h"

namespace probe::ui {
namespace {

constexpr uint64_t kMaxListRows = 1000;
constexpr size_t kKeptSteps = 3;

absl::StatusOr<Json> CallsRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  v1::ReadWindowRequest question;
  ABSL_ASSIGN_OR_RETURN(*question.mutable_filter(), request.Filter());
  ABSL_ASSIGN_OR_RETURN(const uint64_t skip, request.Number("skip", 0));
  ABSL_ASSIGN_OR_RETURN(const uint64_t count, request.Number("count", 0));
  if (!absl::WebSafeBase64Unescape(request.Text("bookmark"), question.mutable_bookmark())) {
    return absl::InvalidArgumentError("bookmark must come from an earlier answer");
  }
  question.set_skip(skip);
  question.set_size(std::min(count, kMaxListRows));
  question.set_with_total(count == 0);
  ABSL_ASSIGN_OR_RETURN(const v1::ReadWindowResponse window,
                        Browse(request, subject, &v1::BrowseService::Stub::ReadWindow, question));
  if (count == 0) return Json{{"total", window.total()}};
  Json rows = Json::array();
  for (const v1::Result& result : window.results()) {
    const Json whole = ToJson(result, v1::GetSummaryResponse::default_instance());
    Json& row = rows.emplace_back();
    for (const char* key : {"id", "name", "op", "rank", "step", "verdict", "score", "module",
                            "cause", "skip", "view", "reason"}) {
      row[key] = whole[key];
    }
  }
  return Json{{"rows", std::move(rows)},
              {"bookmark", absl::WebSafeBase64Escape(window.bookmark())}};
}

// Ranks with their attempts, found without reading any record.
absl::StatusOr<std::vector<std::pair<uint32_t, uint32_t>>> ProcessesOf(const Subject& subject) {
  std::vector<std::pair<uint32_t, uint32_t>> processes;
  if (subject.server) {
    ABSL_ASSIGN_OR_RETURN(const auto summary, subject.server->Summary(subject.run, {}));
    for (const v1::Attempt& one : summary.attempts())
      processes.emplace_back(one.rank(), one.attempt());
    return processes;
  }
  ABSL_ASSIGN_OR_RETURN(const Dump dump, FindDump(subject.dump));
  std::map<uint32_t, uint32_t> next_attempt;
  for (const DumpProcess& one : dump.processes)
    processes.emplace_back(one.rank, next_attempt[one.rank]++);
  return processes;
}

// The processes, and the steps of the one that is asked for, or else of the first.
absl::StatusOr<Json> StepsRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const auto processes, ProcessesOf(subject));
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
};

struct StepRows {
  std::vector<RecordRow> rows;
  std::vector<std::string> problems;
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
  if (source->attempts().empty() || source->attempts()[0].steps.empty()) return step;
  ABSL_ASSIGN_OR_RETURN(const auto cursor, source->Open(source->attempts()[0], place.steps(0)));
  for (v1::Call call;;) {
    ABSL_ASSIGN_OR_RETURN(const bool more, cursor->Next(call));
    if (!more) return step;
    if (call.left_out() || call.kind() == v1::Call::KIND_MONITORING) continue;
    step.rows.push_back(RowOfRecord(call));
    if (step.rows.size() % 1000 == 0 && request.Gone()) return absl::CancelledError();
  }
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
  Json rows = Json::array();
  uint64_t total = 0;
  for (const RecordRow& row : step->rows) {
    if ((only_non_finite && !row.non_finite) || !(absl::StrContainsIgnoreCase(row.name, find) ||
                                                  absl::StrContainsIgnoreCase(row.module, find))) {
      continue;
    }
    if (total++ >= skip && rows.size() < std::min(count, kMaxListRows))
      rows.push_back(RecordJson(row));
  }
  return Json{{"total", total}, {"rows", std::move(rows)}, {"problems", step->problems}};
}

}  // namespace

void AddListRoutes(Routes& routes) {
  routes.Add("calls", CallsRoute);
  routes.Add("steps", StepsRoute);
  routes.Add("records", [recent = std::make_shared<Recent<StepRows>>(kKeptSteps)](
                            const Request& request) { return RecordsRoute(request, *recent); });
}

}  // namespace probe::ui
