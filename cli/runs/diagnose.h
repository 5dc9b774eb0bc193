// Runs a diagnosis, such as the search for the first NaN, on the run or the dump that a user named.
#pragma once

#include "absl/status/status_macros.h"
#include "cli/runs/job_facts.h"
#include "cli/runs/sources.h"
#include "cli/terminal/conclusion.h"
#include "cli/terminal/progress.h"

namespace probe {

struct DiagnosisOptions {
  std::string run;    // Or a dump.
  v1::Filter filter;  // Its ranks, steps and attempts.
  GapKinds accepted;
  bool json = false;
};

// Has a run diagnosed by the server, through `ask`, and a dump by `diagnose` in this process. The
// answer has its final `completeness`.
template <typename Request, typename Response, typename Diagnose>
absl::StatusOr<Response> DiagnoseRunOrDump(
    const Endpoint& endpoint, const DiagnosisOptions& options,
    absl::StatusOr<Response> (Connection::*ask)(const Request&) const, Diagnose diagnose) {
  const Progress progress("reading the records of " + options.run);
  const auto of_dump = [&]() -> absl::StatusOr<Response> {
    Problems problems;
    ABSL_ASSIGN_OR_RETURN(const auto source,
                          OpenSource(options.run, endpoint, options.filter, problems));
    ABSL_ASSIGN_OR_RETURN(Response response, diagnose(*source, [] { return false; }));
    AddUnreadable(problems.Finish(), *response.mutable_completeness());
    return response;
  };
  const auto of_run = [&]() -> absl::StatusOr<Response> {
    Request request;
    request.set_run(options.run);
    *request.mutable_extent()->mutable_ranks() = options.filter.ranks();
    *request.mutable_extent()->mutable_steps() = options.filter.steps();
    *request.mutable_extent()->mutable_attempts() = options.filter.attempts();
    ABSL_ASSIGN_OR_RETURN(Connection server, Connection::Open(endpoint));
    server = server.Pinning();
    ABSL_ASSIGN_OR_RETURN(Response response, (server.*ask)(request));
    ABSL_ASSIGN_OR_RETURN(const v1::Completeness job, JobFacts(server, options.run));
    AddGapsOf("", job, *response.mutable_completeness());
    return response;
  };
  const bool dump = NamesDump(options.run);
  absl::StatusOr<Response> response = dump ? of_dump() : of_run();
  if (!response.ok()) return dump ? response : NeitherRunNorDump(options.run, response.status());
  AcceptGaps(options.accepted, *response->mutable_completeness());
  return response;
}

}  // namespace probe
