// Runs a diagnosis, such as the search for the first NaN, on the run or the dump that a user named.
#pragma once

#include "absl/status/status_macros.h"
#include "cli/runs/job_facts.h"
#include "cli/runs/subject.h"
#include "cli/terminal/conclusion.h"
#include "cli/terminal/problems.h"
#include "cli/terminal/progress.h"

namespace probe {

struct DiagnosisOptions {
  std::string run;    // Or a dump.
  v1::Filter filter;  // Its ranks, steps and attempts.
  GapKinds accepted;
  bool json = false;
};

// `Request` has a `run` and an `extent`. The answer has its final `completeness`.
template <typename Request, typename Response>
absl::StatusOr<Response> Diagnose(const Endpoint& endpoint, const DiagnosisOptions& options) {
  const Progress progress("reading the records of " + options.run);
  ABSL_ASSIGN_OR_RETURN(const Subject subject, Subjects(endpoint).Find(options.run));
  Request request;
  request.set_run(subject.run);
  *request.mutable_extent()->mutable_ranks() = options.filter.ranks();
  *request.mutable_extent()->mutable_steps() = options.filter.steps();
  *request.mutable_extent()->mutable_attempts() = options.filter.attempts();
  Problems problems;
  const Caller caller{.limit = kWorkLimit, .warn = std::ref(problems)};
  ABSL_ASSIGN_OR_RETURN(Response response, subject.connection.Ask<Response>(request, caller));
  ABSL_ASSIGN_OR_RETURN(const v1::Completeness job, JobFacts(subject.connection, subject.run));
  v1::Completeness& completeness = *response.mutable_completeness();
  AddGapsOf("", job, completeness);
  AddUnreadable(problems.Finish(), completeness);
  AcceptGaps(options.accepted, completeness);
  return response;
}

}  // namespace probe
