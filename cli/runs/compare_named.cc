#include "cli/runs/compare_named.h"

#include <optional>

#include "absl/status/status_macros.h"
#include "cli/runs/job_facts.h"
#include "cli/runs/sources.h"
#include "comparator/analysis/compare/compare.h"
#include "msprobe/shard/folder_source.h"

namespace probe {

absl::Status CompareNamed(const Endpoint& endpoint, const v1::CompareRequest& request,
                          const std::string& stack_file, Problems& problems,
                          absl::FunctionRef<bool(const v1::CompareResponse&)> take) {
  const bool tested_is_dump = !stack_file.empty() || NamesDump(request.tested());
  const bool reference_is_dump = NamesDump(request.reference());
  std::optional<Connection> server;
  v1::Completeness jobs;
  const auto find_job = [&](std::string_view whose, const std::string& run) -> absl::Status {
    if (!server) {
      ABSL_ASSIGN_OR_RETURN(const Connection opened, Connection::Open(endpoint));
      server = opened.Pinning();
    }
    ABSL_ASSIGN_OR_RETURN(const v1::Completeness facts, JobFacts(*server, run));
    AddGapsOf(whose, facts, jobs);
    return absl::OkStatus();
  };
  if (!tested_is_dump) {
    ABSL_RETURN_IF_ERROR(
        NeitherRunNorDump(request.tested(), find_job("the tested run", request.tested())));
  }
  if (!reference_is_dump) {
    ABSL_RETURN_IF_ERROR(
        NeitherRunNorDump(request.reference(), find_job("the reference", request.reference())));
  }
  const auto take_with_jobs = [&](const v1::CompareResponse& response) {
    if (!response.has_summary()) return take(response);
    v1::CompareResponse last = response;
    AddGapsOf("", jobs, *last.mutable_summary()->mutable_completeness());
    return take(last);
  };
  if (!tested_is_dump && !reference_is_dump) return server->Compare(request, take_with_jobs);

  const v1::Filter filter = FilterOf(request.options());
  ABSL_ASSIGN_OR_RETURN(
      const auto tested,
      tested_is_dump ? OpenFolderSource(request.tested(), filter, std::ref(problems), stack_file)
                     : OpenRunSource(*server, request.tested(), filter));
  ABSL_ASSIGN_OR_RETURN(const auto reference,
                        reference_is_dump
                            ? OpenFolderSource(request.reference(), filter, std::ref(problems))
                            : OpenRunSource(*server, request.reference(), filter));
  return CompareRuns(*tested, *reference, request.options(), kMostComparedTensorBytes,
                     take_with_jobs);
}

}  // namespace probe
