// What the commands of this folder share.
#pragma once

#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "cli/diagnosis/commands.h"
#include "cli/progress.h"
#include "cli/sources.h"

namespace probe {

// Has a run diagnosed by the server, through `ask`, and a dump by `diagnose` in this process.
template <typename Request, typename Response, typename Diagnose>
absl::StatusOr<Response> DiagnoseRunOrDump(
    const Endpoint& endpoint, const DiagnosisOptions& options,
    absl::StatusOr<Response> (Connection::*ask)(const Request&) const, Diagnose diagnose,
    Problems& problems) {
  const Progress progress("reading the records of " + options.run);
  if (NamesDump(options.run)) {
    ABSL_ASSIGN_OR_RETURN(const auto source,
                          OpenSource(options.run, endpoint, options.filter, problems));
    return diagnose(*source, [] { return false; });
  }
  Request request;
  request.set_run(options.run);
  *request.mutable_extent()->mutable_ranks() = options.filter.ranks();
  *request.mutable_extent()->mutable_steps() = options.filter.steps();
  *request.mutable_extent()->mutable_attempts() = options.filter.attempts();
  const absl::StatusOr<Connection> server = Connection::Open(endpoint);
  absl::StatusOr<Response> response = server.ok() ? ((*server).*ask)(request) : server.status();
  return response.ok() ? response : NeitherRunNorDump(options.run, response.status());
}

// With the fields of `probe results --json`.
nlohmann::ordered_json PlaceJson(const v1::CallPlace& place);

// "Torch.log.0.forward/log.0 (aten::log), rank 2, step 0, forward".
std::string PlaceText(const v1::CallPlace& place);
// Its module and its source line, as far as it has them.
std::string WhereText(const v1::CallPlace& place);

}  // namespace probe
