// The list of the records of one step, and the ranks and steps to choose it among.

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "cli/terminal/views.h"
#include "common/record/record.h"
#include "common/record/reported.h"
#include "probe/view/page_calls.pb.h"
#include "web/recent.h"
#include "web/routes.h"
#include "web/step_verdicts.h"

namespace probe::ui {
namespace {

constexpr size_t kKeptSteps = 3;

// The processes, and the steps of the one that is asked for, or else of the first.
absl::StatusOr<view::Steps> StepsRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const auto listed, subject.connection.Attempts(subject.run));
  view::Steps out;
  for (const auto& one : listed.attempts()) {
    view::Steps::Process& process = *out.add_processes();
    process.set_rank(one.rank());
    process.set_attempt(one.attempt());
  }
  ABSL_ASSIGN_OR_RETURN(
      const uint64_t rank,
      request.Number("rank", out.processes().empty() ? 0 : out.processes(0).rank()));
  ABSL_ASSIGN_OR_RETURN(const uint64_t attempt, request.Number("attempt", 0));
  v1::Filter filter;
  filter.add_ranks(rank);
  filter.add_attempts(attempt);
  ABSL_ASSIGN_OR_RETURN(const auto source, subject.Open(filter));
  out.set_rank(rank);
  out.set_attempt(attempt);
  if (!source->attempts().empty()) Assign(out.mutable_steps(), source->attempts()[0].steps);
  return out;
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
    if (call.left_out() || !IsCall(call)) continue;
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

void Describe(const RecordRow& row, view::RecordRow& out) {
  out.set_sequence(row.sequence);
  out.set_name(row.name);
  out.set_module(row.module);
  out.set_tensor(row.tensor);
  out.set_non_finite(row.non_finite);
  out.set_verdict(graph::WordOf(row.verdict));
  out.set_checksum(row.figures.checksum());
  *out.mutable_figures() = ViewOf(row.figures);
}

absl::StatusOr<view::Records> RecordsRoute(const Request& request, Recent<StepRows>& recent) {
  ABSL_ASSIGN_OR_RETURN(const uint64_t skip, request.Number("skip", 0));
  ABSL_ASSIGN_OR_RETURN(const uint64_t count, request.Number("count", 0));
  ABSL_ASSIGN_OR_RETURN(const auto step, StepRowsOf(request, /*fresh=*/count == 0, recent));
  const std::string find = request.Text("find");
  const bool only_non_finite = request.Text("only") == "non_finite";
  ABSL_ASSIGN_OR_RETURN(const uint64_t chosen, request.Number("record", 0));
  view::Records out;
  uint64_t total = 0;
  bool checksums = false;
  for (const RecordRow& row : step->rows) {
    if ((only_non_finite && !row.non_finite) || !(absl::StrContainsIgnoreCase(row.name, find) ||
                                                  absl::StrContainsIgnoreCase(row.module, find))) {
      continue;
    }
    if (row.sequence == chosen) out.set_chosen_row(total);
    checksums |= !row.figures.checksum().empty();
    if (total++ >= skip && std::cmp_less(out.rows_size(), std::min(count, kMaxListRows))) {
      Describe(row, *out.add_rows());
    }
  }
  out.set_total(total);
  out.set_checksums(checksums);
  out.set_lost(step->lost);
  Assign(out.mutable_problems(), step->problems);
  return out;
}

}  // namespace

void AddRecordsRoutes(Routes& routes) {
  routes.Add(StepsRoute);
  routes.Add([recent = std::make_shared<Recent<StepRows>>(kKeptSteps)](const Request& request) {
    return RecordsRoute(request, *recent);
  });
}

}  // namespace probe::ui
