#include "cli/runs/subject.h"

#include "cli/runs/check_state.h"
#include "common/base/text.h"
#include "common/config/python_command.h"
#include "comparator/analysis/compare/compare.h"
#include "msprobe/dump/dump_folders.h"
#include "query/paged_source.h"

namespace probe {

Subject Subject::OfDump(const std::filesystem::path& path,
                        const std::filesystem::path& stack_file) {
  const std::string name = ValidUtf8(path.string());
  return {name, Connection::ToDump(path, stack_file), name, path};
}

absl::StatusOr<std::unique_ptr<RunSource>> Subject::Open(
    const v1::Filter& filter, std::function<void(const std::string&)> warn) const {
  return connection.queries().OpenSource({.warn = std::move(warn)}, run, filter);
}

absl::StatusOr<std::unique_ptr<RunSource>> Subject::OpenRecord(
    const v1::CallId& id, const v1::Filter& filter,
    std::function<void(const std::string&)> warn) const {
  // A dump numbers its records anew in each step, so an id does not say where one lies.
  if (!dump.empty()) return Open(filter, std::move(warn));
  v1::ReadCallsRequest request;
  request.set_run(run);
  request.set_rank(id.rank());
  request.set_attempt(id.attempt());
  request.set_first_sequence(id.sequence());
  request.set_last_sequence(std::max<uint64_t>(id.sequence(), 1));
  ABSL_ASSIGN_OR_RETURN(const auto found, connection.Ask<v1::ReadCallsResponse>(request));
  // The record is listed as the run's only step, which spares the server from reading all the
  // others.
  auto source = std::make_unique<PagedSource>(connection.queries(), Caller(), run);
  for (const v1::Call& call : found.calls()) {
    v1::ListStepsResponse steps;
    steps.mutable_attempt()->set_rank(id.rank());
    steps.mutable_attempt()->set_attempt(id.attempt());
    v1::ListStepsResponse::Step& step = *steps.add_steps();
    step.set_step(call.step());
    step.set_first_sequence(call.sequence());
    step.set_last_sequence(call.sequence());
    step.set_records(1);
    source->Add(steps);
  }
  return source;
}

absl::StatusOr<Subject> Subjects::Find(const std::string& name) {
  if (!name.empty() && CheckState::IsIn(name)) return FindCheck(name);
  if (NamesDump(name)) return Subject::OfDump(name);
  absl::Status status = FindRun(name);
  if (status.ok()) return Subject{name, *server_, name};
  if (!absl::IsNotFound(status) && !absl::IsUnavailable(status)) return status;
  return absl::Status(status.code(),
                      absl::StrCat(status.message(), " (\"", name,
                                   "\" was taken for a run, since no dump is at that path)"));
}

absl::StatusOr<Subject> Subjects::FindCheck(const std::string& folder) {
  for (const Subject& open : checks_) {
    if (std::error_code ignored; std::filesystem::equivalent(open.name, folder, ignored))
      return open;
  }
  ABSL_ASSIGN_OR_RETURN(CheckServer check,
                        CheckServer::Start(folder, DefaultPython(), {"--workers", "0"}));
  const Connection connection = check.server->connection().Pinning();
  return checks_.emplace_back(folder, connection, check.run, "", std::move(check.server));
}

absl::Status Subjects::FindRun(const std::string& name) {
  if (!server_) {
    ABSL_ASSIGN_OR_RETURN(const Connection opened, Connection::Open(endpoint_));
    server_ = opened.Pinning();
  }
  return server_->Job(name).status();
}

bool NamesDump(const std::string& name) {
  return name.starts_with('/') || name.starts_with("./") || name.starts_with("../") ||
         (!name.empty() && FindDump(name).ok());
}

absl::Status RefuseToAwaitDump(const std::string& run) {
  if (!NamesDump(run)) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat("there is no run \"", run, "\", and a dump's folder cannot be followed"));
}

absl::Status CompareSubjects(const Caller& caller, const Subject& tested, const Subject& reference,
                             const v1::CompareOptions& options, Reply<v1::CompareResponse> take) {
  const RemoteQueries* const server = tested.connection.remote();
  if (server != nullptr && server == reference.connection.remote()) {
    v1::CompareRequest request;
    request.set_tested(tested.run);
    request.set_reference(reference.run);
    *request.mutable_options() = options;
    return tested.connection.Visit(request, take, caller);
  }
  constexpr int64_t kMostTensorBytes = int64_t{16} << 30;
  ABSL_ASSIGN_OR_RETURN(const auto own, tested.Open(FilterOf(options), caller.warn));
  ABSL_ASSIGN_OR_RETURN(const auto other, reference.Open(FilterOf(options), caller.warn));
  bool wanted = true;
  const absl::Status status =
      CompareRuns(*own, *other, options, kMostTensorBytes,
                  [&](v1::CompareResponse& response) { return wanted = take(response); });
  return wanted ? status : absl::OkStatus();
}

}  // namespace probe
