// What the commands of this folder share.
#pragma once

#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "cli/conclusion.h"
#include "cli/diagnosis/commands.h"
#include "cli/progress.h"
#include "cli/sources.h"

namespace probe {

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

// With the fields of `probe results --json`.
nlohmann::ordered_json PlaceJson(const v1::CallPlace& place);

// "Torch.log.0.forward/log.0 (aten::log), rank 2, step 0, forward".
std::string PlaceText(const v1::CallPlace& place);
// Its module and its source line, as far as it has them.
std::string WhereText(const v1::CallPlace& place);

}  // namespace probe
