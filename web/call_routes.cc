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
#include "cli/terminal/json_output.h"
#include "cli/terminal/place_text.h"
#include "cli/terminal/tensor_text.h"
#include "common/base/scratch_folder.h"
#include "common/record/record.h"
#include "comparator/analysis/diagnosis/jobs.h"
#include "web/completeness.h"
#include "web/error_picture.h"
#include "web/routes.h"

namespace probe::ui {
namespace {

namespace fs = std::filesystem;

constexpr size_t kListedChecks = 200;

template <typename Frames>
Json StackJson(const Frames& stack) {
  Json frames = Json::array();
  for (const v1::Frame& frame : stack) {
    frames.push_back({{"file", frame.file().text()},
                      {"line", frame.line()},
                      {"function", frame.function().text()},
                      {"source", frame.source().text()},
                      {"library", frame.library()}});
  }
  return frames;
}

void AddValues(const v1::Call& call, Json& out) {
  v1::Call own;
  *own.mutable_tensors() = call.tensors();
  *own.mutable_arguments() = call.parameters();
  out["arguments"] = DescribeArguments(call);
  out["parameters"] = DescribeArguments(own);
  out["results"] = DescribeResults(call);
  out["node"] = call.node().text();
}

Json ErrorsJson(const v1::Errors& errors) {
  return {{"score", NumberJson(errors.score())},
          {"element_score", NumberJson(errors.element_score())},
          {"overall_score", NumberJson(errors.overall_score())},
          {"bias_score", NumberJson(errors.bias_score())},
          {"max_absolute", NumberJson(errors.max_absolute())},
          {"relative", NumberJson(errors.relative())},
          {"wrong_count", errors.wrong_count()},
          {"non_finite_made", errors.non_finite_made()},
          {"non_finite_lost", errors.non_finite_lost()}};
}

// Worst first.
Json ChecksJson(const v1::Call& call, const v1::Verdict& verdict) {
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
  Json out = Json::array();
  for (const v1::OutputCheck* check : checks) {
    out.push_back({{"name", check->name()},
                   {"tensor", DescribeTensor(check->dtype(), check->shape())},
                   {"shape", std::vector(check->shape().begin(), check->shape().end())},
                   {"plain_number", gives_number && check->shape().empty()},
                   {"verdict", Word(check->outcome())},
                   {"problem", check->problem()},
                   {"tolerance", check->tolerance()},
                   {"device", check->tolerance().empty() ? Json() : ErrorsJson(check->device())},
                   {"bench", check->has_bench() ? ErrorsJson(check->bench()) : Json()}});
  }
  return out;
}

absl::StatusOr<Json> StoredCall(const Subject& subject, const v1::CallId& id) {
  ABSL_ASSIGN_OR_RETURN(const v1::GetCallResponse found, subject.connection.Call(subject.run, id));
  const v1::Verdict& verdict = found.result().verdict();
  ABSL_ASSIGN_OR_RETURN(const v1::GetSummaryResponse summary,
                        subject.connection.Summary(subject.run, {}));
  const Finding* finding = FindingOf(summary, found.result());
  const v1::Environment& environment = found.environment();
  Json out = ToJson(found.result(), summary);
  AddValues(found.call(), out);
  out["stack"] = StackJson(found.stack());
  out["wrong"] = BlameAdvice(verdict);
  out["spread"] = finding == nullptr ? "" : SpreadAdvice(*finding);
  out["reference"] = verdict.reference();
  out["device"] = DeviceText(environment);
  out["torch"] = environment.torch_version();
  out["precision"] = GetsVerdict(found.call()) ? DescribePrecision(found.call().precision()) : "";
  out["tensors_removed"] = found.tensors_removed();
  out["worker_problem"] = summary.worker_problem();
  out["checks"] = ChecksJson(found.call(), verdict);
  return out;
}

// A dump numbers its records anew in each step.
absl::StatusOr<Json> DumpedCall(const Subject& subject, const v1::CallId& id, uint64_t step) {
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
  Json out = {{"id", IdText(id)},
              {"name", CallName(call)},
              {"op", call.op().name().text()},
              {"module", OrNull(ModuleName(call))},
              {"rank", id.rank()},
              {"attempt", id.attempt()},
              {"step", step},
              {"phase", Word(call.phase())},
              {"verdict", ""},
              {"stack", StackJson(stack)},
              {"checks", Json::array()}};
  AddValues(call, out);
  return out;
}

absl::StatusOr<Json> CallRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const Subject subject, request.Run());
  ABSL_ASSIGN_OR_RETURN(const v1::CallId id, request.Id());
  if (subject.has_verdicts()) return StoredCall(subject, id);
  ABSL_ASSIGN_OR_RETURN(const uint64_t step, request.Number("step", 0));
  return DumpedCall(subject, id, step);
}

absl::StatusOr<Json> ErrorsRoute(const Request& request) {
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

// The run's own first NaN if the filter leaves that out, and else null. `first` is the earliest
// within the filter.
absl::StatusOr<Json> FirstOutside(const Request& request, const v1::Filter& filter,
                                  const v1::NanOrigin& first) {
  if (filter.ranks().empty() && filter.steps().empty()) return Json();
  ABSL_ASSIGN_OR_RETURN(const v1::FindFirstNanResponse whole, SearchForNan(request, {}));
  if (whole.origins().empty()) return Json();
  const v1::NanOrigin& origin = whole.origins(0);
  const v1::CallPlace& place = origin.place();
  if (Chosen(filter.ranks(), place.rank()) && Chosen(filter.steps(), place.step())) return Json();
  Json outside = PlaceJson(place);
  outside["value"] = origin.value();
  const bool arrived =
      first.kind() == v1::NanOrigin::KIND_RECEIVED || first.kind() == v1::NanOrigin::KIND_INPUT;
  outside["is_source"] = arrived && !origin.vanished() &&
                         std::ranges::count(origin.reached_ranks(), first.place().rank()) > 0;
  return outside;
}

absl::StatusOr<Json> FirstNanRoute(const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const v1::Filter filter, request.Filter());
  ABSL_ASSIGN_OR_RETURN(const v1::FindFirstNanResponse found, SearchForNan(request, filter));
  Json outside;
  if (!found.origins().empty()) {
    ABSL_ASSIGN_OR_RETURN(outside, FirstOutside(request, filter, found.origins(0)));
  }
  Json origins = Json::array();
  for (const v1::NanOrigin& origin : found.origins()) {
    Json& out = origins.emplace_back(PlaceJson(origin.place()));
    AddValues(origin.call(), out);
    out["value"] = origin.value();
    out["reason"] = origin.reason();
    out["vanished"] = origin.vanished();
    out["stack"] = StackJson(origin.stack());
    out["spread"] = origin.reached_ranks_size() > 1
                        ? RanksText({origin.reached_ranks().begin(), origin.reached_ranks().end()})
                        : "";
    Json& path = out["path"] = Json::array();
    for (const v1::NanOrigin::Hop& hop : origin.path()) {
      path.emplace_back(PlaceJson(hop.place()))["event"] = hop.event();
    }
  }
  return Json{{"origins", std::move(origins)},
              {"outside", std::move(outside)},
              {"calls", found.calls()},
              {"steps", found.steps()},
              {"completeness", CompletenessJson(!found.origins().empty(), found.completeness())}};
}

}  // namespace

void AddCallRoutes(Routes& routes) {
  routes.Add("call", CallRoute);
  routes.Add("errors", ErrorsRoute);
  routes.AddRaw("repro", ReproRoute);
  routes.Add("first-nan", FirstNanRoute);
}

}  // namespace probe::ui
