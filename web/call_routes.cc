// One call: what it was, how its error lies, its repro; and the call that made the first NaN.

#include <stdlib.h>

#include <zip.h>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "cli/runs/diagnose.h"
#include "cli/runs/loaded_tensor.h"
#include "cli/runs/repro.h"
#include "cli/terminal/call_text.h"
#include "cli/terminal/findings.h"
#include "cli/terminal/place_text.h"
#include "cli/terminal/tensor_text.h"
#include "cli/terminal/views.h"
#include "common/base/scratch_folder.h"
#include "common/record/record.h"
#include "comparator/analysis/diagnosis/jobs.h"
#include "probe/view/page_calls.pb.h"
#include "web/completeness.h"
#include "web/error_picture.h"
#include "web/routes.h"

namespace probe::ui {
namespace {

namespace fs = std::filesystem;

constexpr size_t kListedChecks = 200;

template <typename Frames>
view::Values ValuesOf(const v1::Call& call, const Frames& stack) {
  v1::Call own;
  *own.mutable_tensors() = call.tensors();
  *own.mutable_arguments() = call.parameters();
  view::Values out;
  Assign(out.mutable_arguments(), DescribeArguments(call));
  Assign(out.mutable_parameters(), DescribeArguments(own));
  Assign(out.mutable_results(), DescribeResults(call));
  out.set_node(call.node().text());
  for (const v1::Frame& frame : stack) {
    view::Frame& row = *out.add_stack();
    row.set_file(frame.file().text());
    row.set_line(frame.line());
    row.set_function(frame.function().text());
    row.set_source(frame.source().text());
    row.set_library(frame.library());
  }
  return out;
}

void Describe(const v1::Errors& errors, view::Check::Errors& out) {
  out.set_score(errors.score());
  out.set_element_score(errors.element_score());
  out.set_overall_score(errors.overall_score());
  out.set_bias_score(errors.bias_score());
  out.set_max_absolute(errors.max_absolute());
  out.set_relative(errors.relative());
  out.set_wrong_count(errors.wrong_count());
  out.set_non_finite_made(errors.non_finite_made());
  out.set_non_finite_lost(errors.non_finite_lost());
}

void AddChecks(const v1::Call& call, const v1::Verdict& verdict, view::Call& out) {
  // Such a result, as that of item(), has no shape and is no tensor, so it has no picture.
  const bool gives_number = std::ranges::any_of(call.results(), [](const v1::Value& result) {
    return result.has_real() || result.has_integer() || result.has_boolean() ||
           result.has_complex();
  });
  std::vector<const v1::OutputCheck*> checks(verdict.outputs().pointer_begin(),
                                             verdict.outputs().pointer_end());
  std::ranges::stable_sort(checks, {}, [](const v1::OutputCheck* check) {
    return std::pair(check->outcome(), -check->device().score());
  });
  checks.resize(std::min(checks.size(), kListedChecks));
  for (const v1::OutputCheck* check : checks) {
    view::Check& row = *out.add_checks();
    row.set_name(check->name());
    row.set_tensor(DescribeTensor(check->dtype(), check->shape()));
    row.set_plain_number(gives_number && check->shape().empty());
    row.set_verdict(check->outcome());
    row.set_problem(check->problem());
    row.set_tolerance(check->tolerance());
    Assign(row.mutable_shape(), check->shape());
    if (!check->tolerance().empty()) Describe(check->device(), *row.mutable_device());
    if (check->has_bench()) Describe(check->bench(), *row.mutable_bench());
  }
}

absl::StatusOr<view::Call> StoredCall(const Subject& subject, const v1::CallId& id) {
  ABSL_ASSIGN_OR_RETURN(const v1::GetCallResponse found, subject.connection.Call(subject.run, id));
  const v1::Verdict& verdict = found.result().verdict();
  ABSL_ASSIGN_OR_RETURN(const v1::GetSummaryResponse summary,
                        subject.connection.Summary(subject.run, {}));
  const Finding* finding = FindingOf(summary, found.result());
  const v1::Environment& environment = found.environment();
  view::Call out;
  *out.mutable_result() = ViewOf(found.result(), summary);
  *out.mutable_values() = ValuesOf(found.call(), found.stack());
  out.set_blame_advice(BlameAdvice(verdict));
  out.set_reference(verdict.reference());
  out.set_device_text(DeviceText(environment));
  out.set_torch(environment.torch_version());
  out.set_tensors_removed(found.tensors_removed());
  out.set_worker_problem(summary.worker_problem());
  if (finding != nullptr) out.set_spread_advice(SpreadAdvice(*finding));
  if (GetsVerdict(found.call())) out.set_precision(DescribePrecision(found.call().precision()));
  AddChecks(found.call(), verdict, out);
  return out;
}

// A dump numbers its records anew in each step.
absl::StatusOr<view::Call> DumpedCall(const Subject& subject, const v1::CallId& id, uint64_t step) {
  v1::Filter filter;
  filter.add_ranks(id.rank());
  filter.add_attempts(id.attempt());
  filter.add_steps(step);
  ABSL_ASSIGN_OR_RETURN(const auto source, subject.Open(filter));
  absl::Status missing =
      absl::NotFoundError(absl::StrCat("the dump has no record ", IdText(id), " in step ", step));
  if (source->attempts().empty()) return missing;
  ABSL_ASSIGN_OR_RETURN(const auto cursor, source->Open(source->attempts()[0], step));
  v1::Call call;
  do {
    ABSL_ASSIGN_OR_RETURN(const bool more, cursor->Next(call));
    if (!more) return missing;
  } while (call.sequence() != id.sequence());
  ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Frame> stack, cursor->Stack(call));
  view::Call out;
  view::Place& place = *out.mutable_result()->mutable_place();
  place.set_id(IdText(id));
  place.set_name(CallName(call));
  place.set_op(call.op().name().text());
  place.set_module(ModuleName(call));
  place.set_rank(id.rank());
  place.set_attempt(id.attempt());
  place.set_step(step);
  place.set_phase(call.phase());
  *out.mutable_values() = ValuesOf(call, stack);
  return out;
}

absl::StatusOr<view::Call> CallRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const v1::CallId id, request.Id());
  if (subject.has_verdicts()) return StoredCall(subject, id);
  ABSL_ASSIGN_OR_RETURN(const uint64_t step, request.Number("step", 0));
  return DumpedCall(subject, id, step);
}

absl::StatusOr<view::Picture> ErrorsRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const v1::CallId id, request.Id());
  ABSL_ASSIGN_OR_RETURN(const v1::Expectation expectation,
                        subject.connection.Explain(subject.run, id));
  return PictureErrors(subject.connection, subject.run, expectation, request.Text("output"));
}

// Not compressed, since tensors hardly shrink.
absl::Status ZipRepro(const ReproFiles& files, const fs::path& path) {
  zip_t* const archive = zip_open(path.c_str(), ZIP_CREATE, nullptr);
  if (archive == nullptr) return absl::InternalError("cannot create " + path.string());
  const auto add = [&](const fs::path& file) {
    zip_source_t* const source = zip_source_file(archive, file.c_str(), 0, ZIP_LENGTH_TO_END);
    const zip_int64_t index =
        source == nullptr ? -1 : zip_file_add(archive, file.filename().c_str(), source, 0);
    if (index < 0) zip_source_free(source);
    return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0;
  };
  if (add(files.script) && add(files.data) && zip_close(archive) == 0) return absl::OkStatus();
  const std::string why = zip_strerror(archive);
  zip_discard(archive);
  return absl::InternalError(absl::StrCat("cannot write ", path.string(), ": ", why));
}

absl::StatusOr<HttpReply> ReproRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const v1::CallId id, request.Id());
  ABSL_ASSIGN_OR_RETURN(const v1::GetCallResponse found, subject.connection.Call(subject.run, id));
  std::error_code ignored;
  ABSL_ASSIGN_OR_RETURN(const fs::path folder, MakeScratchFolder());
  const absl::Cleanup remove = [&] { fs::remove_all(folder, ignored); };
  ABSL_ASSIGN_OR_RETURN(const ReproFiles files,
                        WriteRepro(subject.connection, subject.run, found, folder));
  const fs::path archive = fs::path(files.script).replace_extension(".zip");
  ABSL_RETURN_IF_ERROR(ZipRepro(files, archive));
  std::FILE* const file = std::fopen(archive.c_str(), "rb");
  if (file == nullptr) return absl::InternalError("cannot read " + archive.string());
  std::string name = archive.filename();
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '.'; }, '_');
  return HttpReply{.type = "application/zip",
                   .file = {file, [](std::FILE* open) { std::fclose(open); }},
                   .file_name = std::move(name)};
}

absl::StatusOr<v1::FindFirstNanResponse> SearchForNan(const Request& request,
                                                      const v1::Filter& filter) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  v1::FindFirstNanRequest query;
  query.set_run(subject.run);
  *query.mutable_extent()->mutable_ranks() = filter.ranks();
  *query.mutable_extent()->mutable_steps() = filter.steps();
  std::vector<std::string> problems;
  Caller caller = request.caller();
  caller.warn = [&](const std::string& line) { problems.push_back(line); };
  ABSL_ASSIGN_OR_RETURN(auto found,
                        subject.connection.Ask<v1::FindFirstNanResponse>(query, caller));
  ABSL_RETURN_IF_ERROR(AddJobGaps(subject, "", *found.mutable_completeness()));
  AddProblems(problems, *found.mutable_completeness());
  return found;
}

// Adds the run's own first NaN if the filter leaves that out. `first` is the earliest within the
// filter.
absl::Status AddFirstOutside(const Request& request, const v1::Filter& filter,
                             const v1::NanOrigin& first, view::NanSearch& out) {
  if (filter.ranks().empty() && filter.steps().empty()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const v1::FindFirstNanResponse whole, SearchForNan(request, {}));
  if (whole.origins().empty()) return absl::OkStatus();
  const v1::NanOrigin& origin = whole.origins(0);
  const v1::CallPlace& place = origin.place();
  if (Chosen(filter.ranks(), place.rank()) && Chosen(filter.steps(), place.step())) {
    return absl::OkStatus();
  }
  view::NanSearch::Outside& outside = *out.mutable_outside();
  *outside.mutable_place() = ViewOf(place);
  outside.set_value(origin.value());
  const bool arrived =
      first.kind() == v1::NanOrigin::KIND_RECEIVED || first.kind() == v1::NanOrigin::KIND_INPUT;
  outside.set_is_source(arrived && !origin.vanished() &&
                        std::ranges::count(origin.reached_ranks(), first.place().rank()) > 0);
  return absl::OkStatus();
}

absl::StatusOr<view::NanSearch> FirstNanRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const v1::Filter filter, request.Filter());
  ABSL_ASSIGN_OR_RETURN(const v1::FindFirstNanResponse found, SearchForNan(request, filter));
  view::NanSearch out;
  if (!found.origins().empty()) {
    ABSL_RETURN_IF_ERROR(AddFirstOutside(request, filter, found.origins(0), out));
  }
  for (const v1::NanOrigin& origin : found.origins()) {
    view::NanSearch::Origin& row = *out.add_origins();
    *row.mutable_origin() = ViewOf(origin);
    *row.mutable_values() = ValuesOf(origin.call(), origin.stack());
    const auto& reached = origin.reached_ranks();
    if (reached.size() > 1) row.set_spread(RanksText({reached.begin(), reached.end()}));
  }
  out.set_calls(found.calls());
  out.set_steps(found.steps());
  *out.mutable_completeness() = ViewOf(found.completeness(), !found.origins().empty());
  return out;
}

}  // namespace

void AddCallRoutes(Routes& routes) {
  routes.Add(CallRoute);
  routes.Add(ErrorsRoute);
  routes.AddRaw("repro", ReproRoute);
  routes.Add(FirstNanRoute);
}

}  // namespace probe::ui
